"""DALI on the CPU, where it decodes VP9, and the tensor code that it shares with NVDEC."""

from collections import deque
from fractions import Fraction
from itertools import islice
from threading import Event
from types import SimpleNamespace
from unittest import mock

import av
import numpy as np
import pytest
import torch

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.picture import on_host
from avpdn_stream.settings import EVERYTHING
from avpdn_stream.video.pictures.av_frame import AvPicture
from avpdn_stream.video.pictures.layout import Layout
from avpdn_stream.video.pictures.tensor import picture_of_nv12
from avpdn_stream.video.sources import dali
from avpdn_stream.video.sources.decoder_choice import TOLERANCE, check_decoder
from avpdn_stream.video.sources.file import VideoFile
from tests.clips import decode, packet_spans, write_clip
from tests.command import run_file
from tests.marker import assert_on_marker, marker_pipeline, screen

pytest.importorskip("nvidia.dali")

AREA = Rect(20, 10, 170, 160)


def vp9(path, **options):
    return write_clip(path, codec="libvpx-vp9", **options)


def assert_same_pixels(first, second):
    found, wanted = (on_host(picture.crop_and_resize(AREA, 64, 64)) for picture in (first, second))
    assert np.abs(found.astype(int) - wanted).mean() < TOLERANCE


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("one.mp4", {"count": 1}),
        ("odd blocks.webm", {"count": 37}),
        ("whole blocks.mp4", {"count": 32}),
        ("bt709.mp4", {"matrix": "bt709"}),
        ("ntsc.mp4", {"rate": Fraction(30000, 1001)}),
        ("variable.mkv", {"count": 5, "times_s": [10, 10.03, 10.1, 10.11, 10.5]}),
        ("turned.mp4", {"adjust": lambda stream: stream.set_display_rotation(90)}),
    ],
)
def test_dali_gives_pyavs_frames(tmp_path, name, options):
    path = vp9(tmp_path / name, **options)
    source = dali.DaliFile(path, "cpu")
    for found, wanted in zip(source.frames(Event()), VideoFile(path).frames(Event()), strict=True):
        assert (found.frame, found.time_s) == (wanted.frame, wanted.time_s)
        assert_same_pixels(found.picture, wanted.picture)
    assert (source.decoder, source.fallbacks) == ("dali", [])


def run_dali(path):
    results = list(marker_pipeline(path, decoder="dali", out=path.with_suffix(".jsonl")))
    return results, run_file(path)


def test_a_run_names_its_decoder(tmp_path):
    results, run = run_dali(vp9(tmp_path / "a.mp4", count=20))
    assert_on_marker(results, range(20))
    assert run["decoder"] == "dali"


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"codec": "mpeg2video"}, "mpeg2video"),
        ({"codec": "libvpx-vp9", "full_range": True}, "range"),
    ],
)
def test_what_dali_would_get_wrong_goes_to_pyav(tmp_path, options, reason):
    results, run = run_dali(write_clip(tmp_path / "a.mkv", **options))
    assert_on_marker(results, range(12))
    assert run["decoder"] == "pyav"
    assert reason in run["sources"][0]["fallbacks"][0]


def test_a_cut_file_is_not_called_complete(tmp_path):
    path = vp9(tmp_path / "a.mp4", muxer_options={"movflags": "faststart"})
    path.write_bytes(path.read_bytes()[: packet_spans(path)[7][1]])
    results, run = run_dali(path)
    assert (len(results), run["status"]) == (8, "damaged")


def test_pyav_takes_over_in_mid_file(tmp_path):
    real = dali.DaliFile._blocks

    def failing(self, *arguments):
        yield next(real(self, *arguments))[:16]
        raise RuntimeError("the frame size changed")

    with mock.patch.object(dali.DaliFile, "_blocks", failing):
        results, run = run_dali(vp9(tmp_path / "a.mp4", count=30))
    assert [result.frame for result in results] == list(range(30))
    assert_on_marker(results)
    assert run["status"] == "complete"


@pytest.fixture
def readers(monkeypatch):
    """Even a short clip is cut. This gives the pieces of each reader that is built."""
    built, real = [], dali.DaliFile._reader

    def reader(self, link, pieces, depth):
        built.append([piece.start for piece in pieces])
        return real(self, link, pieces, depth)

    monkeypatch.setattr(dali.DaliFile, "_reader", reader)
    monkeypatch.setattr(dali.DaliFile, "piece_frames", 5)
    monkeypatch.setattr(dali, "BLOCK_PIXELS", 5 * 320 * 180)  # A seam is a block of its own.
    monkeypatch.setattr(dali, "_leaked_bytes", deque(maxlen=100))
    return built


def test_several_decoders_give_the_records_of_one(tmp_path, readers, monkeypatch):
    path = vp9(tmp_path / "a long one.mp4", count=83)
    several = marker_pipeline(path, decoder="dali")
    records = [result.record() for result in several]
    assert readers == [[0, 60], [10, 70], [20, 80], [30], [40], [50]]
    assert (several.status, several.feeds[0].fallbacks) == ("complete", [])
    assert dali._spare_decoders._value == 5
    monkeypatch.setattr(dali.DaliFile, "piece_frames", 100)
    results = list(marker_pipeline(path, decoder="dali"))
    assert readers[6:] == [[0]] and [result.record() for result in results] == records
    assert_on_marker(results, range(83))


@pytest.mark.parametrize("options", [{"every": 7}, {"end": 0.5}])
def test_a_selection_may_end_within_a_block(tmp_path, options):
    path = vp9(tmp_path / "a.mp4", count=40)
    found, wanted = (marker_pipeline(path, decoder=name, **options) for name in ("dali", "pyav"))
    assert [result.frame for result in found] == [result.frame for result in wanted]
    assert found.status == "complete"


def test_a_piece_that_starts_wrong_goes_to_pyav(tmp_path, readers, monkeypatch):
    real = dali.DaliFile._read

    def spoilt(self, reader, piece):
        return ((n, rgb // 2 if piece.start == 20 else rgb) for n, rgb in real(self, reader, piece))

    monkeypatch.setattr(dali.DaliFile, "_read", spoilt)
    results, run = run_dali(vp9(tmp_path / "a.mp4", count=30))
    assert_on_marker(results, range(30))
    assert run["sources"][0]["fallbacks"] == ["dali: it cannot start afresh at keyframe 20"]


def test_a_benchmark_goes_round_without_building_anew(tmp_path, readers):
    from avpdn_stream.benchmark.video import Replay

    replay = Replay(vp9(tmp_path / "a.mp4", count=23), "dali", "cpu")
    frames = list(islice(replay.frames(Event()), 60))
    assert (len(readers), replay.decoder) == (3, "dali")
    assert all((a.pixels() == b.pixels()).all() for a, b in zip(frames, frames[23:], strict=False))


def test_leaked_decoders_keep_to_their_share_of_memory(tmp_path, readers, monkeypatch):
    path = vp9(tmp_path / "a.mp4", count=3)
    monkeypatch.setattr(dali, "_memory_of", lambda device: 2.5 * 48 * 320 * 180 / dali.MEMORY_SHARE)
    sources = [dali.DaliFile(path, "cpu") for _ in range(3)]
    assert [len(list(source.frames(Event()))) for source in sources] == [3, 3, 3]
    assert [source.decoder for source in sources] == ["dali", "dali", "pyav"]
    assert "idle decoders" in sources[2].fallbacks[0]


def test_a_file_that_was_replaced_is_indexed_anew(tmp_path):
    for count in (5, 14):
        source = dali.DaliFile(vp9(tmp_path / "a.mp4", count=count), "cpu")
        assert (len(list(source.frames(Event()))), source.fallbacks) == (count, [])


def cuts_on_a_gpu(path):
    source = dali.DaliFile(path, "cuda:0")
    source.piece_frames = 5
    return source._vouch(Event(), EVERYTHING)[1]


@pytest.mark.parametrize("codec", ["libsvtav1", "libvpx-vp9", "libvpx", "mpeg4"])
def test_on_a_gpu_codecs_with_hidden_frames_are_refused(tmp_path, codec):
    with pytest.raises(dali.UnsuitableError, match="its codec is"):
        cuts_on_a_gpu(write_clip(tmp_path / "a.mkv", count=2, codec=codec))


def test_only_closed_gops_are_cut(tmp_path):
    assert cuts_on_a_gpu(write_clip(tmp_path / "a.mp4", count=25)) == [0, 10, 20]
    still, options = [screen(0)] * 25, {"x264-params": "open-gop=1:b-adapt=0:bframes=3"}
    assert cuts_on_a_gpu(write_clip(tmp_path / "b.mp4", pictures=still, options=options)) == [0]


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
@pytest.mark.parametrize("codec", ["libx264", "libx265", "libvpx-vp9"])
def test_a_change_of_size_in_mid_file_goes_to_pyav(tmp_path, codec, suffix):
    path, number = tmp_path / f"joined.{suffix}", 0
    options = {"libx264": {"bf": "0"}, "libx265": {"x265-params": "log-level=none:bframes=0"}}
    with av.open(path, "w") as joined:
        for size in ((320, 180), (256, 144)):
            part = tmp_path / ("a.webm" if "vp9" in codec else "a.ts")
            write_clip(part, count=6, size=size, codec=codec, options=options.get(codec))
            with av.open(part) as old:
                if not number:
                    stream = joined.add_stream_from_template(old.streams.video[0])
                for packet in (packet for packet in old.demux(video=0) if packet.size):
                    packet.stream, packet.time_base = stream, Fraction(1, 25)
                    packet.pts, packet.dts, packet.duration, number = number, number, 1, number + 1
                    joined.mux(packet)
    source = dali.DaliFile(path, "cpu" if "vp9" in codec else "cuda:0")
    assert [frame.width for frame in source.frames(Event())] == [320] * 6 + [256] * 6
    assert "frame size" in source.fallbacks[0]


def test_the_first_use_check_notices_wrong_colours(tmp_path):
    path = vp9(tmp_path / "a.mp4", matrix="bt709")
    check_decoder("dali", "cpu", path)
    block = dali.Block
    with (
        mock.patch.object(dali, "Block", lambda planes, layout, kind: block(planes, layout, "rgb")),
        pytest.raises(AvpdnError, match="differ from PyAV"),
    ):
        check_decoder("dali", "cpu", path)


@pytest.mark.parametrize(
    ("surface", "options"),
    [("nv12", {}), ("nv12", {"matrix": "bt709", "full_range": True}), ("p010le", {})],
)
def test_nvdec_surfaces_give_pyavs_pixels(tmp_path, surface, options):
    (frame,) = decode(write_clip(tmp_path / "a.mp4", count=1, **options))
    planar = torch.from_numpy(frame.to_ndarray()).flatten()
    luma, chroma = planar.split([320 * 180, 320 * 90])
    planes = [luma.view(180, 320), chroma.view(2, 90, 160).permute(1, 2, 0).contiguous()]
    if surface == "p010le":
        planes = [(plane.int() << 8).to(torch.uint16) for plane in planes]
    real = av.VideoFrame(320, 180, surface).planes
    assert [torch.from_dlpack(p.__dlpack__()).shape for p in real] == [p.shape for p in planes]
    with mock.patch.object(Layout, "of", return_value=Layout.of(frame)):
        on_card = picture_of_nv12(SimpleNamespace(planes=planes))
    assert_same_pixels(on_card, AvPicture(frame))
