"""Sources that are broken, in part or altogether."""

import os
from itertools import pairwise
from threading import Event, Timer

import av
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from avpdn_stream.core.errors import AvpdnError, SourceError
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.sources.file import VideoFile
from tests.clips import add_sound, packet_spans, write_clip
from tests.command import records, run_file
from tests.marker import MarkerEngine, assert_on_marker, marker_pipeline

ENDLESS_PLAYLIST = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:0\n#EXTINF:1,\nb.ts\n"
INDEX_FIRST = {"movflags": "faststart"}


@pytest.fixture(autouse=True, params=["1", "8"], ids="{} threads".format)
def _cores(request, monkeypatch):
    """A decoder with several threads reports faults late, or not at all."""
    monkeypatch.setenv("AVPDN_CORES", request.param)


def zero(path, start, end):
    data = bytearray(path.read_bytes())
    data[start:end] = bytes(len(data[start:end]))
    path.write_bytes(data)


def read_damaged(path):
    pipeline = marker_pipeline(path)
    results = list(pipeline)
    assert pipeline.status == "damaged"
    assert [r.time_s for r in results] == pytest.approx([r.frame / 25 for r in results])
    return results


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


@pytest.mark.parametrize("kind", ["mp4", "mkv", "ts", "avi"])
@pytest.mark.parametrize(("first", "last"), [(12, 15), (10, 10), (5, 24)])
def test_frames_after_a_damaged_stretch_keep_their_numbers(tmp_path, kind, first, last):
    path = whole_clip(tmp_path, kind)
    spans = packet_spans(path)
    zero(path, spans[first][0] + 8, spans[last + 1][0])
    results = read_damaged(path)
    assert [result.frame for result in results[-4:]] == list(range(36, 40))
    assert_on_marker(results[:3] + results[-4:])


@pytest.mark.parametrize("kind", ["mp4", "mkv"])
def test_a_lost_first_keyframe(tmp_path, kind):
    path = whole_clip(tmp_path, kind)
    start, end = packet_spans(path)[0]
    zero(path, start + 4 * (kind == "mkv"), end)
    assert_on_marker(read_damaged(path)[-30:], range(10, 40))


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_a_fault_near_the_end_costs_no_other_frame(tmp_path, codec):
    path = write_clip(tmp_path / "a.mp4", count=60, codec=codec)
    zero(path, *packet_spans(path)[56])
    assert len(read_damaged(path)) >= 58


@pytest.mark.parametrize("kind", ["ts", "avi", "mkv"])
def test_a_copy_that_ends_in_zeros(tmp_path, kind):
    path = whole_clip(tmp_path, kind)
    zero(path, packet_spans(path)[20][0], None)
    assert len(read_damaged(path)) in (19, 20)


def test_a_transport_stream_padded_to_a_disk_block_is_whole(tmp_path):
    path = whole_clip(tmp_path, "ts")
    os.truncate(path, path.stat().st_size // 4096 * 4096 + 4096)
    assert marker_pipeline(path).run() == "complete"


def test_a_capture_that_begins_in_mid_cell_is_whole(tmp_path):
    path = whole_clip(tmp_path, "ts")
    path.write_bytes(path.read_bytes()[5000:])
    assert marker_pipeline(path).run() == "complete"


def test_a_fault_on_the_card_is_not_blamed_on_the_file(clip, monkeypatch):
    monkeypatch.setattr(ffmpeg, "nvdec", lambda device: None)
    troubles = iter([None] * 7 + ["out of memory"])
    monkeypatch.setattr(ffmpeg, "surface_obstacle", lambda frame: next(troubles))
    source = VideoFile(clip)
    source.use_nvdec("cuda:0")
    assert [frame.frame for frame in source.frames(Event())] == list(range(37))
    assert (source.damage, source.fallbacks) == ([], ["nvdec: out of memory"])


@pytest.mark.parametrize(("kind", "cell"), [("ts", 188), ("m2ts", 192)])
def test_a_transport_stream_that_lost_one_cell(tmp_path, kind, cell):
    path = write_clip(tmp_path / f"a.{kind}", count=20, codec="libx265")
    data, start = path.read_bytes(), packet_spans(path)[0][0] // cell * cell + 2 * cell
    path.write_bytes(data[:start] + data[start + cell :])
    assert marker_pipeline(path).run() == "damaged"


@pytest.fixture(scope="module", params=["mp4", "mkv", "avi", "ts"])
def original(request, tmp_path_factory):
    return whole_clip(tmp_path_factory.mktemp("whole"), request.param)


@given(
    share=st.floats(0.01, 0.999), length=st.none() | st.integers(1, 6000), seed=st.integers(0, 9)
)
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
def test_a_file_cut_or_corrupted_anywhere_is_complete_only_if_no_frame_is_lost(
    original, share, length, seed
):
    data, path = bytearray(original.read_bytes()), original.with_stem("spoilt")
    start = int(share * len(data))
    if length is None:
        assume(original.suffix != ".ts" or all(start % size for size in (188, 192, 204)))
        del data[start:]
    else:
        end = len(data)
        if original.suffix == ".ts":  # without its first or last frame, it is just a shorter one
            spans = packet_spans(original)
            start, end = max(start, spans[1][0]), spans[-1][0]
        size = len(data[start : min(end, start + length)])
        data[start : start + size] = (
            np.random.default_rng(seed).bytes(size) if seed else bytes(size)
        )
    path.write_bytes(data)
    try:
        pipeline = marker_pipeline(path)
    except SourceError:
        return
    results = list(pipeline)
    assert all(a.frame < b.frame and a.time_s <= b.time_s for a, b in pairwise(results))
    if length and start < packet_spans(original)[0][0]:
        return  # a changed header can describe another video that is just as whole
    assert pipeline.status == "damaged" or [r.frame for r in results] == list(range(40))


@pytest.mark.parametrize("when", ["while it is read", "just after"])
def test_a_recording_that_is_still_being_written_is_never_complete(tmp_path, when):
    path, out = whole_clip(tmp_path, "ts"), tmp_path / "boxes.jsonl"
    data, cut = path.read_bytes(), packet_spans(path)[20][0]
    with path.open("wb", buffering=0) as recorder:
        recorder.write(data[:cut])
        later = Timer(0.5, recorder.write, [data[cut:]])

        def record_on(result):
            if result.frame == 19:
                later.start()
                later.join(0 if when == "just after" else None)

        with pytest.raises(SourceError, match="still being written"):
            marker_pipeline(path, out=out, sinks=[record_on]).run()
    assert (run_file(out)["status"], len(records(out)) >= 20) == ("failed", True)
    assert marker_pipeline(path).run() == "complete"


def audio_only(path):
    with av.open(str(path), "w") as container:
        container.mux(add_sound(container)())


def without_index(path):
    os.truncate(path, packet_spans(write_clip(path))[-1][1])


def naming_a_clip(path, text):
    write_clip(path.with_name("b.ts"))
    path.write_text(text)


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
        ("2.jpg", os.mkfifo, "a pipe"),
        ("a.m3u8", lambda path: naming_a_clip(path, ENDLESS_PLAYLIST), "a playlist"),
        (
            "a.mp4",
            lambda path: naming_a_clip(path, "ffconcat version 1.0\nfile b.ts\n"),
            "a script",
        ),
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
            outputs = super().__call__(pictures)
            outputs.detections[:] += value if len(self.batches) > 5 else 0
            return outputs

    out, engine = tmp_path / "boxes.jsonl", Overflowing(batch_size=1, lanes=1)
    with pytest.raises(AvpdnError, match="NaN or infinity"):
        marker_pipeline(clip, out=out, engine=engine).run()
    assert len(records(out)) == 5
    assert run_file(out)["status"] == "failed"
