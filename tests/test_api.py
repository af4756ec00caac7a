import io
import re
import threading
import traceback
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from avpdn_stream import AvpdnError, Detector, Pipeline, Settings, read_boxes
from avpdn_stream.settings import ABOUT
from tests.command import records, run_file
from tests.marker import assert_on_marker, marker_box, marker_detector, marker_pipeline, screen

DOCS = Path(__file__).parent.parent / "docs"


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("avpdn")]


@pytest.mark.parametrize(
    "form",
    [np.copy, Image.fromarray, torch.from_numpy, lambda p: torch.from_numpy(p).permute(2, 0, 1)],
)
def test_detect_on_what_the_caller_has(form):
    (box,) = marker_detector().detect(form(screen(3)))
    assert box.xyxy == pytest.approx(marker_box(3), abs=2)


def test_detect_many_keeps_the_order_across_batches():
    found = marker_detector().detect_many(np.stack([screen(3 * index) for index in range(6)]))
    wanted = [marker_box(3 * index) for index in range(6)]
    np.testing.assert_allclose([boxes[0].xyxy for boxes in found], wanted, atol=2)


@pytest.mark.parametrize("image", [screen(0) / 255, screen(0)[..., 0], "a.jpg"])
def test_other_images_are_refused(image):
    with pytest.raises(AvpdnError, match="an image must be"):
        marker_detector().detect(image)


@pytest.mark.parametrize(
    "use",
    [
        lambda url: Pipeline(Path(url)),
        lambda url: Detector(Settings(weights=url)),
        lambda url: Settings(out=Path(url)),
        lambda url: Settings(threshold=url),
    ],
)
def test_no_traceback_shows_a_password(use):
    url = "rtsp://lab:hush@127.0.0.1/a"
    with pytest.raises(AvpdnError) as raised:
        use(url)
    assert "hush" not in "".join(traceback.format_exception(raised.value))


def test_settings_that_contradict_a_given_detector_are_refused(clip):
    with pytest.raises(AvpdnError, match="precision int8, but the detector has fp32"):
        Pipeline(clip, detector=marker_detector(), settings=Settings(precision="int8"))


def test_a_box_dropped_before_tracking_gives_no_sighting(clip):
    sightings, drop = [], lambda result: replace(result, boxes=[])
    marker_pipeline(clip, before_tracking=[drop], on_sighting=sightings.append).run()
    assert sightings == []
    marker_pipeline(clip, stages=[drop], on_sighting=sightings.append).run()
    assert len(sightings) == 1


def test_tensors_are_tracked():
    frames = torch.from_numpy(np.stack([screen(index) for index in range(12)])).permute(0, 3, 1, 2)
    results = list(marker_pipeline(frames, fps=25))
    assert_on_marker(results)
    assert results[-1].boxes[0].confirmed


def test_a_result_draws_itself_and_shows_in_a_notebook():
    result = marker_detector().examine(screen(3))
    changed = np.argwhere((np.asarray(result.draw()) != screen(3)).any(2))
    x1, y1, x2, y2 = marker_box(3)
    assert (changed.min(0) < (y1, x1)).all()
    assert (changed.max(0) > (y2, x2)).all()
    np.testing.assert_array_equal(result.pixels(), screen(3))
    assert Image.open(io.BytesIO(result._repr_jpeg_())).size == (320, 180)
    assert result.without_pixels()._repr_jpeg_() is None


def test_stored_results_load_as_a_table(clip, tmp_path):
    results = list(marker_pipeline(clip, out=tmp_path / "a.jsonl"))
    table = read_boxes(tmp_path / "a.jsonl")
    assert table[["x1", "y1", "x2", "y2"]].values.tolist() == [[*r.boxes[0].xyxy] for r in results]
    assert table[table.confirmed].track_id.nunique() == 1
    assert table.file.isna().all()
    empty = read_boxes(tmp_path / "a.jsonl", threshold=0.95)
    assert (len(empty), list(empty.dtypes)) == (0, list(table.dtypes))


def test_a_batch_loads_as_one_table(clip, tmp_path, caplog):
    marker_pipeline(clip, out=tmp_path / "a.mp4.jsonl").run()
    (tmp_path / "summary.csv").write_text("file,status\na.mp4,complete\nb.mp4,failed\n")
    assert read_boxes(tmp_path).recording.tolist() == ["a.mp4"] * 37
    assert "b.mp4: is not in the table" in caplog.text


def test_a_stage_changes_what_sinks_and_files_get(clip, tmp_path):
    seen, out = [], tmp_path / "boxes.jsonl"
    stage = lambda result: replace(result, boxes=[])  # noqa: E731
    marker_pipeline(clip, stages=[stage], sinks=[seen.append], out=out).run()
    assert [record["boxes"] for record in records(out)] == [[]] * 37
    assert seen[0].pixels().shape == (180, 320, 3)


def test_the_last_sighting_comes_before_a_sink_is_closed(clip):
    class Sink(io.StringIO):
        def __call__(self, result): ...

    sink, written = Sink(), []
    marker_pipeline(clip, sinks=[sink], on_sighting=lambda _: written.append(sink.write("a"))).run()
    assert (written, sink.closed) == ([1], True)


def test_several_files_lose_no_frame(clip):
    results = list(marker_pipeline(f"a={clip}", f"b={clip}"))
    for name in "ab":
        assert [result.frame for result in results if result.feed == name] == list(range(37))


@pytest.mark.parametrize("live", [False, True])
def test_leaving_the_loop_stops_every_thread(clip, camera, tmp_path, live):
    outputs = {"out": tmp_path / "a.jsonl", "annotate": tmp_path / "a.mp4", "view": 0}
    pipeline = marker_pipeline(camera.url if live else clip, metrics_port=0, **outputs)
    for _ in pipeline:
        assert our_threads()
        break
    assert our_threads() == []
    assert run_file(tmp_path / "a.jsonl")["status"] == ("complete" if live else "interrupted")


def test_an_error_in_a_sink_reaches_the_caller(clip, tmp_path):
    with pytest.raises(ZeroDivisionError):
        marker_pipeline(clip, sinks=[lambda r: 1 / (5 - r.frame)], out=tmp_path / "a.jsonl").run()
    assert our_threads() == []
    assert run_file(tmp_path / "a.jsonl")["status"] == "failed"


def examples_in(*pages):
    text = "".join(page.read_text() for page in pages)
    return [*dict.fromkeys(re.findall(r"```python\n(.*?)```", text, re.DOTALL))]


@pytest.mark.parametrize(
    "example", examples_in(DOCS / "python.md", Path(__file__).parent / "released/examples.md")
)
def test_the_examples_in_the_docs(example, clip, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "video.mp4").write_bytes(clip.read_bytes())
    Image.fromarray(screen(0)).save("frame.png")
    exec(example, {})
    assert capsys.readouterr().out


def test_the_docs_list_every_setting():
    text = (DOCS / "settings.md").read_text()
    for name, about in ABOUT.items():
        assert f"| `--{name.replace('_', '-')}` | `{about.key}` |" in text
