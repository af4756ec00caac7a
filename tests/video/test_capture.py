"""Capture cards, with stand-ins for the driver's answers and for FFmpeg's reading of the device."""

import errno
import fcntl
import struct
import time
from contextlib import contextmanager
from fractions import Fraction
from types import SimpleNamespace

import av
import pytest

from avpdn_stream.core.errors import SourceError
from avpdn_stream.video.sources import capture
from tests.command import wait_for
from tests.marker import assert_on_marker, in_background, marker_pipeline, screen, wait_for_more

USB2 = {
    b"YUYV": {(1920, 1080): [5], (320, 180): [60, 25]},
    b"MJPG": {(3840, 2160): [30], (1920, 1080): [60, 30, 10]},
}


@pytest.fixture
def card(tmp_path, monkeypatch):
    """A card that is plugged in for as long as its `path` exists."""
    card = SimpleNamespace(path=tmp_path / "video0", opened_with=[], modes=USB2)

    def ioctl(descriptor, request, data):
        answer, (index,), code = bytearray(data), struct.unpack_from("I", data), data[4:8]
        try:
            match request & 0xFF:
                case 0:
                    answer[16:25], answer[88] = b"Fake card", 1
                case 2:
                    answer[44:48] = [*card.modes][index]
                case 74:
                    struct.pack_into("3I", answer, 8, 1, *[*card.modes[code]][index])
                case 75:
                    rate = card.modes[code][struct.unpack_from("2I", data, 8)][index]
                    struct.pack_into("3I", answer, 16, 1, 1, rate)
        except IndexError:
            raise OSError(errno.EINVAL, "Invalid argument") from None
        return bytes(answer)

    def packets(stream):
        frame = av.VideoFrame.from_ndarray(screen(0), "rgb24").reformat(format="yuyv422")
        while card.path.exists():
            time.sleep(0.04)
            packet = av.Packet(frame.to_ndarray().tobytes())
            packet.pts, packet.is_keyframe = time.monotonic_ns() // 1000, True
            yield packet
        raise OSError(errno.ENODEV, "No such device")

    @contextmanager
    def open_device(name, mode, kind, options):
        card.opened_with.append(
            " ".join(options[k] for k in ("video_size", "framerate", "input_format"))
        )
        codec = SimpleNamespace(
            name="rawvideo", extradata=None, width=320, height=180, pix_fmt="yuyv422"
        )
        stream = SimpleNamespace(codec_context=codec, time_base=Fraction(1, 10**6))
        yield SimpleNamespace(streams=SimpleNamespace(video=[stream]), demux=packets)

    card.path.touch()
    monkeypatch.setattr(capture, "DEVICES", tmp_path)
    monkeypatch.setattr(fcntl, "ioctl", ioctl)
    monkeypatch.setattr(av, "open", open_device)
    return card


@pytest.mark.parametrize(
    ("settings", "mode"),
    [
        ({}, "1920x1080 30.0 mjpeg"),
        ({"capture_format": "yuyv422"}, "320x180 25.0 yuyv422"),
        ({"capture_size": "3840x2160"}, "3840x2160 30.0 mjpeg"),
        ({"capture_rate": 60}, "1920x1080 60.0 mjpeg"),
    ],
)
def test_the_mode_that_is_chosen(card, settings, mode):
    with in_background(card.path, **settings) as (_, results):
        wait_for_more(results, 1)
    assert card.opened_with == [mode]


def test_a_mode_that_the_card_lacks_is_refused_with_those_it_has(card):
    with pytest.raises(SourceError, match="no such mode; it has 1920x1080 at 30 frames/s in mjpeg"):
        marker_pipeline(card.path, capture_size="640x480").run()


def test_cards_are_listed_with_their_default_mode(card):
    (listed,) = capture.list_capture_cards()
    assert str(listed) == f"{card.path}: Fake card, 1920x1080 at 30 frames/s in mjpeg"


def test_unplugging_is_an_outage(card):
    with in_background(card.path) as (pipeline, results):
        wait_for_more(results, 3)
        card.path.unlink()
        wait_for(lambda: pipeline.feeds[0].trouble == "the capture card is not plugged in")
        card.path.touch()
        wait_for_more(results, 3)
    assert (pipeline.status, pipeline.feeds[0].reconnects) == ("complete", 1)
    assert_on_marker(results, [0] * len(results))
