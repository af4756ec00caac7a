"""After any seek, the review page gets the very frame that the run examined."""

from threading import Event

import cv2
import numpy as np
import pytest

from avpdn_stream.results.review import playback
from avpdn_stream.results.review.playback import Playback
from avpdn_stream.video.sources.opening import open_source
from tests.clips import packet_spans, write_clip
from tests.dicom_files import jpeg_dicom, video_dicom
from tests.marker import screen

COUNT = 80
OPEN_GOP = {"x264-params": "open-gop=1:b-adapt=0:bframes=2", "g": "12"}
B_FRAMES = {"bf": "2", "g": "12"}


def numbered(path, count=COUNT, first=0, **options):
    return write_clip(path, pictures=numbered_pictures(count, first), **options)


def numbered_pictures(count, first=0):
    pictures = [screen(index) for index in range(count)]
    for index, pixels in enumerate(pictures, first):
        pixels[:16, :128] = np.repeat([255 * (index >> bit & 1) for bit in range(8)], 16)[:, None]
    return pictures


def number_on(pixels):
    return sum(int(pixels[8, 16 * bit + 8, 0] > 127) << bit for bit in range(8))


def assert_seeks(path, monkeypatch, *, directly=True, keep=slice(None)):
    """With `directly`, no frame past the first keyframes is reached by decoding from the start."""
    frames = list(open_source("0", path, fps=None).frames(Event()))[keep]
    player = Playback(
        open_source("0", path, fps=None), [each.without_pixels() for each in frames], keep.step or 1
    )
    last = len(frames) - 1
    for index in (0, 1, 3, None, last, last - 1, *range(last - 2, last // 2, -5), last - 3):
        if index is None:
            if directly:
                monkeypatch.setattr(playback, "with_pictures", None)
            continue
        index %= len(frames)
        shown = cv2.imdecode(np.frombuffer(player.jpeg(index), np.uint8), cv2.IMREAD_COLOR)
        assert number_on(shown) == number_on(frames[index].pixels()), index


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {"options": OPEN_GOP}),
        ("a.mp4", {"times_s": [index / 25 + index // 7 / 10 for index in range(COUNT)]}),
        ("a.mkv", {"codec": "libx265", "options": {"g": "12"}}),
        ("a.ts", {"options": {"x264-params": "interlaced=1"}}),
        ("a.mpg", {"codec": "mpeg2video", "options": B_FRAMES}),
        ("a.avi", {"codec": "mjpeg", "pixel_format": "yuvj420p", "full_range": True}),
        ("a.avi", {"codec": "mpeg4", "options": B_FRAMES}),
        ("a.h264", {"options": OPEN_GOP}),
    ],
)
def test_formats(tmp_path, monkeypatch, name, options):
    assert_seeks(numbered(tmp_path / name, **options), monkeypatch)


def test_timestamps_that_jump_back(tmp_path, monkeypatch):
    parts = numbered(tmp_path / "a.ts", 30), numbered(tmp_path / "b.ts", 60)
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(each.read_bytes() for each in parts))
    assert_seeks(joined, monkeypatch)


@pytest.mark.parametrize(("name", "directly"), [("a.mp4", True), ("a.ts", False)])
def test_results_of_a_part(tmp_path, monkeypatch, name, directly):
    assert_seeks(numbered(tmp_path / name), monkeypatch, directly=directly, keep=slice(9, 60, 3))


@pytest.mark.parametrize("suffix", ["mp4", "ts"])
def test_segments(tmp_path, monkeypatch, suffix):
    for first, count in ((0, 30), (30, 29), (59, 4)):
        numbered(tmp_path / f"{first}.{suffix}", count, first)
    assert_seeks(tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["a.mp4", "a.h264"])
def test_dicom_video(tmp_path, monkeypatch, name):
    clip = numbered(tmp_path / name)
    video_dicom(tmp_path / "IM1", clip, fragments=3, count=COUNT, FrameTime=33.3)
    assert_seeks(tmp_path / "IM1", monkeypatch)


@pytest.mark.parametrize("count", [1, 30])
def test_dicom_pictures(tmp_path, monkeypatch, count):
    jpeg_dicom(tmp_path / "IM1", numbered_pictures(count, 5), FrameTime=40)
    assert_seeks(tmp_path / "IM1", monkeypatch, directly=False)


def test_a_damaged_file(tmp_path, monkeypatch):
    path = numbered(tmp_path / "a.ts")
    spans, data = packet_spans(path), path.read_bytes()
    path.write_bytes(data[: spans[12][0]] + data[spans[17][0] :])
    assert_seeks(path, monkeypatch)
