import os
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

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


def test_on_a_python_without_ray_the_one_that_has_it_is_named(monkeypatch):
    listed = ["ray>=2.61; (python_version < '3.15') and extra == 'ray'"]
    monkeypatch.setattr(installation, "requires", lambda name: listed)
    monkeypatch.setattr(installation, "find_spec", lambda name: None)
    monkeypatch.setattr(installation, "sys", SimpleNamespace(version_info=(3, 15)))
    with pytest.raises(AvpdnError, match=r"Ray is missing.* 3\.14 has it"):
        installation.require_extra("ray")


def test_our_deprecated_calls_fail_here_and_in_other_processes():
    call = "import datetime; datetime.datetime.utcnow()"
    with pytest.raises(DeprecationWarning):
        exec(call, {"__name__": "avpdn_stream.example"})
    for module, status in (("avpdn_stream.example", 1), ("library", 0)):
        program = f"exec({call!r}, dict(__name__={module!r}))"
        assert subprocess.run([sys.executable, "-c", program]).returncode == status


def test_doctor():
    done = avpdn("doctor", "--device", "cpu")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "passed    openvino agrees with the eager model" in done.stdout


def test_doctor_notices_a_wrong_engine(monkeypatch):
    right = OpenVinoEngine.__call__

    def halved(engine, pictures):
        outputs = right(engine, pictures)
        return outputs._replace(detections=outputs.detections / 2)

    monkeypatch.setattr(OpenVinoEngine, "__call__", halved)
    (failed,) = [line for line in doctor.examine(Settings(device="cpu")) if not line.ok]
    assert "differs from the eager model" in failed.text
