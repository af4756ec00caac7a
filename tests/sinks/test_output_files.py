"""Outputs under `overwrite`, and outputs that vanish."""

import shutil

import pytest

from avpdn_stream import AvpdnError
from avpdn_stream.sinks.paths import OutputFiles
from tests.command import records, run_file
from tests.marker import marker_pipeline


def outputs(folder):
    return {"out": folder / "a.jsonl", "events": folder / "e.jsonl", "annotate": folder / "a.mp4"}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize("ending", ["failure", "stop"])
def test_old_outputs_survive_a_run_that_does_not_finish(ending, clip, tmp_path):
    marker_pipeline(clip, **outputs(tmp_path), every=2).run()
    before = contents(tmp_path)

    def end(result):
        assert contents(tmp_path).items() >= before.items()  # So a kill would lose nothing either.
        if ending == "failure":
            raise OSError(28, "No space left on device")
        again.stop()

    again = marker_pipeline(clip, **outputs(tmp_path), overwrite=True, sinks=[end])
    if ending == "failure":
        with pytest.raises(OSError, match="No space"):
            again.run()
    else:
        assert again.run() == "interrupted"
    assert contents(tmp_path) == before


def test_a_finished_run_replaces_them_all(clip, tmp_path):
    marker_pipeline(clip, **outputs(tmp_path), every=2).run()
    before = contents(tmp_path)
    marker_pipeline(clip, **outputs(tmp_path), overwrite=True).run()
    after = contents(tmp_path)
    assert after.keys() == before.keys() and all(after[name] != before[name] for name in after)
    assert len(records(tmp_path / "a.jsonl")) == run_file(tmp_path / "a.jsonl")["records"] == 37


@pytest.mark.parametrize(
    ("whole", "empty", "left"),
    [
        (True, False, {"a.jsonl": b"new"}),
        (False, True, {"a.jsonl": b"old"}),
        (False, False, {"a.jsonl": b"new", "a.previous.jsonl": b"old"}),
    ],
)
def test_a_live_run_writes_in_place_and_loses_neither(whole, empty, left, tmp_path):
    (path := tmp_path / "a.jsonl").write_text("old")
    files = OutputFiles([path], live=True)
    with files.writing(path):
        path.write_text("new")
    files.finish(whole=whole, empty=empty)
    assert contents(tmp_path) == left


@pytest.mark.parametrize("frame", [0, 36])
def test_a_removed_folder_fails_the_run(frame, clip, tmp_path):
    def remove(result):
        if result.frame == frame:
            shutil.rmtree(tmp_path / "out")

    pipeline = marker_pipeline(clip, out=tmp_path / "out/a.jsonl", sinks=[remove])
    with pytest.raises(AvpdnError, match="was removed"):
        pipeline.run()
    assert pipeline.status == run_file(tmp_path / "out/a.jsonl")["status"] == "failed"
