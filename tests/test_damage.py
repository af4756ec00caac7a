"""Sources that are broken, in part or altogether."""

import os

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avpdn_stream.errors import AvpdnError, SourceError
from tests.clips import add_sound, packet_spans, write_clip
from tests.command import records, run_file
from tests.marker import MarkerEngine, assert_on_marker, marker_pipeline

INDEX_FIRST = {"movflags": "faststart"}


def whole_clip(folder, kind):
    codec, muxer = ("mpeg4" if kind == "avi" else "libx264"), INDEX_FIRST if kind == "mp4" else None
    return write_clip(folder / f"whole.{kind}", count=40, codec=codec, muxer_options=muxer)


@pytest.mark.parametrize("kind", ["mp4", "mkv", "avi", "ts"])
@pytest.mark.parametrize("between_packets", [False, True])
def test_cut_short(tmp_path, kind, between_packets):
    path = whole_clip(tmp_path, kind)
    spans = packet_spans(path)
    if between_packets and kind == "ts":
        pytest.skip("such a transport stream is the same as one that ended there")
    os.truncate(path, spans[19][1] if between_packets else sum(spans[20]) // 2)
    results = list(marker_pipeline(path, out=tmp_path / "boxes.jsonl"))
    assert 19 <= len(results) <= 21
    assert_on_marker(results[:19])
    run = run_file(tmp_path / "boxes.jsonl")
    assert run["status"] == "damaged"
    assert "near frame" in run["sources"][0]["damage"][0]


@pytest.mark.parametrize("kind", ["mp4", "mkv", "ts"])
def test_frames_after_a_damaged_stretch_keep_their_numbers(tmp_path, kind):
    path = whole_clip(tmp_path, kind)
    spans, data = packet_spans(path), bytearray(path.read_bytes())
    start, end = spans[12][0] + 8, spans[16][0]
    data[start:end] = bytes(end - start)
    path.write_bytes(data)
    pipeline = marker_pipeline(path)
    results = list(pipeline)
    assert pipeline.status == "damaged"
    assert [result.frame for result in results[-10:]] == list(range(30, 40))
    assert_on_marker(results[:10] + results[-10:])


@pytest.mark.parametrize(("kind", "cell"), [("ts", 188), ("m2ts", 192)])
def test_a_transport_stream_that_lost_one_cell(tmp_path, kind, cell):
    path = write_clip(tmp_path / f"a.{kind}", count=20, codec="libx265")
    data, start = path.read_bytes(), packet_spans(path)[0][0] // cell * cell + 2 * cell
    path.write_bytes(data[:start] + data[start + cell :])
    assert marker_pipeline(path).run() == "damaged"


@pytest.fixture(scope="module", params=["mp4", "mkv", "avi"])
def original(request, tmp_path_factory):
    return whole_clip(tmp_path_factory.mktemp("whole"), request.param)


@given(share=st.floats(0.01, 0.999))
@settings(max_examples=15, deadline=None, derandomize=True, database=None)
def test_a_cut_file_is_complete_only_if_no_frame_is_lost(original, share):
    data, path = original.read_bytes(), original.with_stem("cut")
    path.write_bytes(data[: int(share * len(data))])
    try:
        pipeline = marker_pipeline(path)
    except SourceError:
        return
    frames = [result.frame for result in pipeline]
    assert frames == sorted(set(frames))
    assert pipeline.status == "damaged" or frames == list(range(40))


def audio_only(path):
    with av.open(str(path), "w") as container:
        container.mux(add_sound(container)())


def without_index(path):
    os.truncate(path, packet_spans(write_clip(path))[-1][1])


def too_large(path):
    write_clip(
        path, pictures=[np.zeros((4800, 8400, 3), np.uint8)], options={"preset": "ultrafast"}
    )


@pytest.mark.parametrize(
    ("name", "make", "cause"),
    [
        ("a.mp4", lambda path: None, "No such file"),
        ("a.mp4", lambda path: path.touch(), "empty"),
        ("a.mp4", lambda path: path.write_text("minutes\n" * 500), "not a video"),
        ("a.txt", lambda path: path.write_text("minutes\n" * 500), "not a video"),
        ("a.mp4", audio_only, "only audio"),
        ("a.mp4", without_index, "no index"),
        ("a.mp4", too_large, "past the limit of 8K"),
        ("a.mp4", os.mkfifo, "a pipe"),
        ("folder", lambda path: path.mkdir(), "holds no images"),
    ],
)
def test_unreadable_sources_name_the_cause(tmp_path, name, make, cause):
    make(tmp_path / name)
    with pytest.raises(SourceError, match=cause) as raised:
        marker_pipeline(tmp_path / name, out=tmp_path / "out" / "boxes.jsonl").run()
    assert "\n" not in str(raised.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_model_that_overflows_is_an_error_not_an_empty_frame(tmp_path, clip, value):
    class Overflowing(MarkerEngine):
        def __call__(self, pictures):
            return super().__call__(pictures) + (value if len(self.batches) > 5 else 0)

    out, engine = tmp_path / "boxes.jsonl", Overflowing(batch_size=1, lanes=1)
    with pytest.raises(AvpdnError, match="NaN or infinity"):
        marker_pipeline(clip, out=out, engine=engine).run()
    assert len(records(out)) == 5
    assert run_file(out)["status"] == "failed"
