import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from avpdn_stream import AvpdnError, Settings
from avpdn_stream.benchmark import doctor
from avpdn_stream.core import installation
from avpdn_stream.engine.cpu import OpenVinoEngine
from tests.command import avpdn, records

ROOT = Path(__file__).parents[2]


def test_the_wheel_runs_elsewhere_with_a_home_that_cannot_be_written(clip, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    assert [p.name for p in (tmp_path / "site").iterdir() if "-" not in p.name] == ["avpdn_stream"]
    bare = {"HOME": os.devnull, "PYTHONPATH": str(tmp_path / "site")}
    where = "import avpdn_stream.core.installation as r; print(r.DEFAULT_WEIGHTS)"
    assert str(tmp_path) in subprocess.check_output(
        [sys.executable, "-c", where], cwd=tmp_path, env=bare, text=True
    )
    for command in (("run", clip, "--out", "a.jsonl"), ("report", "a.jsonl")):
        done = avpdn(*command, cwd=tmp_path, env=bare)
        assert done.returncode == 0, done.stderr
    assert len(records(tmp_path / "a.jsonl")) == 37


def test_a_missing_extra_gets_its_command(monkeypatch):
    installation.require_extra("onnx")
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    with pytest.raises(AvpdnError, match=r"-m pip install 'onnx>=[\d.]+' 'onnxscript>="):
        installation.require_extra("onnx")


def test_doctor():
    done = avpdn("doctor", "--device", "cpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed    openvino agrees with the eager model" in done.stdout


def test_doctor_notices_a_wrong_engine(monkeypatch):
    right = OpenVinoEngine.__call__
    monkeypatch.setattr(OpenVinoEngine, "__call__", lambda *all: right(*all) / 2)
    (failed,) = [line for line in doctor.examine(Settings(device="cpu")) if not line.ok]
    assert "differs from the eager model" in failed.text
