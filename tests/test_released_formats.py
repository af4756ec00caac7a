"""What users stored with earlier releases opens whole."""

import subprocess
from pathlib import Path

import pytest

from avpdn_stream import AvpdnError, Detector, Settings
from avpdn_stream.core.installation import DEFAULT_WEIGHTS
from avpdn_stream.model.weights import Weights
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.video.synthetic import synthetic_frames
from tests.command import avpdn, records

RESULTS_1 = Path(__file__).parent / "released" / "results-1.jsonl"


def released_weights(commit, folder):
    command = ["git", "show", f"{commit}:models/avpdn-lite.safetensors"]
    done = subprocess.run(command, capture_output=True, cwd=RESULTS_1.parent)
    if done.returncode:
        pytest.skip("needs the repository's history")
    (path := folder / "old.safetensors").write_bytes(done.stdout)
    return path


@pytest.mark.parametrize("commit", ["5d75952", "d8b18c6"], ids=["weights 1", "weights 2"])
def test_earlier_weights_find_the_drawn_polyp(commit, tmp_path):
    detector = Detector(Settings(weights=released_weights(commit, tmp_path), engine="eager"))
    result = detector.examine(next(synthetic_frames(960, 540, 1)))
    x1, y1, x2, y2 = result.boxes[0].xyxy
    assert x1 < 665 < x2 < x1 + 200 and y1 < 285 < y2 < y1 + 200
    assert result.scene is None


@pytest.mark.parametrize("commit", ["5d75952", "d8b18c6", None])
def test_a_copy_that_stopped_is_refused(commit, tmp_path):
    content = (released_weights(commit, tmp_path) if commit else DEFAULT_WEIGHTS).read_bytes()
    (path := tmp_path / "half").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(AvpdnError, match="damaged"):
        Weights.open(path)


def test_the_checksum_notices_one_changed_byte(tmp_path):
    content = bytearray(DEFAULT_WEIGHTS.read_bytes())
    content[len(content) // 2] ^= 1
    (path := tmp_path / "changed").write_bytes(content)
    with pytest.raises(AvpdnError, match="damaged"):
        Weights.open(path)


def test_results_1(tmp_path):
    stored = StoredResults(RESULTS_1)
    assert (stored.status, stored.run.settings.threshold) == ("complete", 0.54)
    assert [r.record() for r in stored] == [r | {"scene": None} for r in records(RESULTS_1)]
    for command in (
        ("report", RESULTS_1, "--no-pictures", "--out", tmp_path / "a.html"),
        ("export", RESULTS_1, "--format", "csv", "--out", tmp_path / "a.csv"),
    ):
        done = avpdn(*command)
        assert done.returncode == 0, done.stderr
    boxes = sum(len(result.boxes) for result in stored)
    assert boxes and (tmp_path / "a.csv").read_text().count("polyp") == boxes
