"""What a batch trusts, keeps and does again. Its worker runs in this process, with the marker."""

import json
import logging
import shutil
from unittest import mock

import pytest
from pydicom import dcmread

from avpdn_stream import AvpdnError, Settings
from avpdn_stream.archive.batch import Batch
from avpdn_stream.archive.worker import Worker
from tests.clips import write_clip
from tests.command import lines_in, run_file
from tests.dicom_files import jpeg_dicom, video_dicom
from tests.marker import MarkerEngine, screen


class Machine:
    """A host with some precisions, the best first. It calls `before_frames` for each batch."""

    def __init__(self, precisions=("int8", "fp32"), before_frames=lambda machine: None):
        self.precisions, self.before_frames = precisions, before_frames

    def start(self):
        self.worker = Worker()

    def call(self, method, *arguments):
        return getattr(self.worker, method)(*arguments)

    def close(self): ...

    kill = close

    def choose_engine(self, weights, *, precision, **_):
        if precision not in ("auto", *self.precisions):
            raise AvpdnError(f"this machine has no {precision}")

        class Engine(MarkerEngine):
            def __call__(engine, pictures):
                self.before_frames(self)
                return super().__call__(pictures)

        engine = Engine(lanes=1)
        engine.precision = self.precisions[0] if precision == "auto" else precision
        return engine, []


@pytest.fixture
def batch(tmp_path, monkeypatch, caplog):
    """Runs a batch over a.h264 and whatever else lies in `in`, and returns it."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.getLogger("avpdn_stream"), "propagate", True)
    caplog.set_level(logging.INFO, "avpdn_stream")
    (tmp_path / "in").mkdir()
    write_clip(tmp_path / "in/a.h264", count=6)

    def run(machine=None, **settings):
        machine = machine or Machine()
        machine.batch = Batch(tmp_path / "in", tmp_path / "out", Settings(**settings), 1, 120)
        with mock.patch("avpdn_stream.detector.choose_engine", machine.choose_engine):
            list(machine.batch.run([machine]))
        return machine.batch

    return run


def statuses(batch):
    return [row.status for row in batch.rows.values()]


def grow(path):
    with path.open("ab") as file:
        file.write(path.read_bytes())


def test_results_that_are_removed_on_the_way_are_not_called_complete(batch, tmp_path):
    for name in "bc":
        shutil.copy("in/a.h264", f"in/{name}.h264")

    def remove(machine):
        if (tmp_path / "out/a.h264.jsonl").exists() and (tmp_path / "out/b.h264.jsonl").exists():
            shutil.rmtree("out")

    done = batch(Machine(before_frames=remove))
    assert statuses(done) == ["failed", "failed", "complete"]
    assert all("removed" in done.rows[f"{name}.h264"].cause for name in "ab")
    assert statuses(batch()) == ["complete"] * 3
    assert [lines_in(f"out/{name}.h264.jsonl") for name in "abc"] == [6] * 3


def test_a_recording_that_grows_is_done_again(batch, tmp_path):
    source = tmp_path / "in/a.h264"
    size = source.stat().st_size
    done = batch(Machine(before_frames=lambda _: source.stat().st_size > size or grow(source)))
    assert (statuses(done), lines_in("out/a.h264.jsonl")) == (["complete"], 12)
    grow(source)  # The recorder had only paused.
    assert (statuses(batch()), lines_in("out/a.h264.jsonl")) == (["complete"], 24)
    source.write_bytes(source.read_bytes().replace(b"x264", b"X264") * 2)  # It is another one.
    assert statuses(batch()) == ["conflict"]


def test_the_first_precision_is_kept_or_the_reason_is_given(batch, caplog):
    batch(Machine(["fp32"]))
    shutil.copy("in/a.h264", "in/b.h264")
    assert statuses(batch(Machine(["int8", "fp32"]))) == ["complete"] * 2
    assert run_file("out/b.h264.jsonl")["precision"] == "fp32"
    assert "keeping fp32" in caplog.text
    assert len(batch(precision="fp32").skipped) == 2
    assert statuses(batch(precision="int8")) == ["conflict"] * 2
    shutil.copy("in/a.h264", "in/c.h264")
    assert statuses(batch(Machine(["fp16"]))) == ["complete"] * 3
    assert "began in fp32 and goes on in fp16: this machine has no fp32" in caplog.text


def fail(machine):
    raise AvpdnError("out of luck")


def interrupt(machine):
    machine.batch.stop()
    machine.worker.report(stop=True)


@pytest.mark.parametrize(("trouble", "status"), [(fail, "failed"), (interrupt, "interrupted")])
def test_an_overwrite_that_does_not_finish_keeps_the_old_and_is_retried(
    batch, tmp_path, trouble, status
):
    batch()
    old = {path: path.read_bytes() for path in tmp_path.glob("out/*a.h264*")}
    # Five frames are more than the engine takes at once, so a stop always leaves some undone.
    assert statuses(batch(Machine(before_frames=trouble), end=0.18, overwrite=True)) == [status]
    assert {path: path.read_bytes() for path in tmp_path.glob("out/*a.h264*")} == old
    assert statuses(batch(end=0.18, overwrite=True)) == ["complete"]
    assert lines_in("out/a.h264.jsonl") == 5


def test_a_given_threshold_differs_from_the_same_default_one(batch, tmp_path, shipped):
    batch()
    (row,) = batch(threshold=shipped.info.threshold).rows.values()
    assert (row.status, "no --threshold" in row.cause) == ("conflict", True)
    older = run_file("out/a.h264.jsonl")
    del older["keeps_weak_boxes"]
    (tmp_path / "out/a.h264.run.json").write_text(json.dumps(older))
    assert batch().skipped


def test_dicom_is_known_by_its_content(batch, tmp_path):
    video_dicom(tmp_path / "in/IM0001", write_clip(tmp_path / "clip.mp4"))
    jpeg_dicom(tmp_path / "in/still.1.2.840", [screen(0)])
    report = dcmread("in/still.1.2.840")
    del report.PixelData
    report.save_as("in/DICOMDIR")
    (tmp_path / "in/empty.dcm").touch()
    (tmp_path / "in/README").write_text("not DICOM")
    done = batch()
    frames = {name: row.frames for name, row in done.rows.items()}
    assert frames == {"a.h264": 6, "empty.dcm": None, "IM0001": 12, "still.1.2.840": 1}
    assert done.archive.passed_over == {"DICOM without pictures": 1, "without an extension": 1}
    assert len(batch().skipped) == 3
