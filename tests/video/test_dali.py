"""DALI on the CPU, where it decodes VP9, and the tensor code that it shares with NVDEC."""

from fractions import Fraction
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
from avpdn_stream.video.pictures.av_frame import AvPicture
from avpdn_stream.video.pictures.layout import Layout
from avpdn_stream.video.pictures.tensor import picture_of_nv12
from avpdn_stream.video.sources import dali
from avpdn_stream.video.sources.decoder_choice import TOLERANCE, check_decoder
from avpdn_stream.video.sources.file import VideoFile
from tests.clips import decode, packet_spans, write_clip
from tests.command import run_file
from tests.marker import assert_on_marker, marker_pipeline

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
        assert (found.index, found.time_s) == (wanted.index, wanted.time_s)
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
    real = dali.DaliFile._pictures

    def failing(self, count):
        yield from list(real(self, count))[:16]
        raise RuntimeError("the frame size changed")

    with mock.patch.object(dali.DaliFile, "_pictures", failing):
        results, run = run_dali(vp9(tmp_path / "a.mp4", count=30))
    assert [result.frame for result in results] == list(range(30))
    assert_on_marker(results)
    assert run["status"] == "complete"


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
