"""Recordings as recorders write them."""

import os
from fractions import Fraction
from functools import partial
from threading import Event

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from avpdn_stream.core.picture import whole
from avpdn_stream.video.decode.numbering import Clock
from avpdn_stream.video.sources.file import VideoFile
from tests.clips import add_sound, remux, write_clip
from tests.marker import HEIGHT, WIDTH, MarkerEngine, assert_on_marker, marker_pipeline, screen


@pytest.fixture(
    params=[
        "pyav",
        "dali",
        *(pytest.param(f"{d} on a GPU", marks=pytest.mark.gpu) for d in ("dali", "nvdec")),
    ]
)
def read(request):
    """Each decoder must get a file right, or hand it on to one that does."""
    engine, (decoder, *on_gpu) = MarkerEngine(), request.param.split()
    engine.device = "cuda:0" if on_gpu else "cpu"
    return partial(read_whole, engine=engine, decoder=decoder)


@pytest.fixture(params=["libx264", "libvpx-vp9"])
def codec(request):
    """Without a GPU, DALI can receive only the second."""
    return request.param


def read_whole(path, **options):
    pipeline = marker_pipeline(path, **options)
    results = list(pipeline)
    assert pipeline.status == "complete", pipeline.feeds[0].damage
    return results


def times(results):
    return [result.time_s for result in results]


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format"),
    [
        *(
            (f"a.{kind}", "libx264", "yuv420p")
            for kind in ("mp4", "mov", "mkv", "avi", "ts", "m2ts", "h264")
        ),
        ("a.mp4", "libx265", "yuv420p"),
        ("a.mkv", "libx265", "yuv420p10le"),
        ("a.mp4", "libsvtav1", "yuv420p"),
        ("a.mpg", "mpeg1video", "yuv420p"),
        ("a.mpg", "mpeg2video", "yuv420p"),
        ("a.ts", "mpeg2video", "yuv420p"),
        ("a.avi", "mpeg4", "yuv420p"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.mov", "prores_ks", "yuv422p10le"),
    ],
)
def test_every_frame_with_the_same_boxes(read, tmp_path, name, codec, pixel_format):
    path = write_clip(
        tmp_path / name, count=37, codec=codec, pixel_format=pixel_format, full_range="j" in codec
    )
    results = read(path)
    assert [result.frame for result in results] == list(range(37))
    assert times(results) == pytest.approx(np.arange(37) / 25, abs=1e-3)
    assert_on_marker(results)


@pytest.mark.parametrize(
    ("count", "size", "pixel_format"),
    [(1, (320, 180), "yuv420p"), (5, (321, 181), "yuv444p"), (2, (3840, 2160), "yuv420p")],
)
def test_counts_and_sizes(read, codec, tmp_path, count, size, pixel_format):
    results = read(
        write_clip(
            tmp_path / "a.mp4", codec=codec, count=count, size=size, pixel_format=pixel_format
        )
    )
    assert [(result.width, result.height) for result in results] == [size] * count
    assert_on_marker(results)


def test_trimmed_between_keyframes(read, tmp_path, clip):
    def shift(position, packet):  # the muxer hides frames before time 0 behind an edit list
        packet.pts, packet.dts = (t - 4 * packet.duration for t in (packet.pts, packet.dts))
        return packet

    results = read(remux(clip, tmp_path / "trimmed.mp4", shift))
    assert times(results) == pytest.approx(np.arange(33) / 25)
    assert_on_marker(results, range(4, 37))


def test_recording_that_starts_between_keyframes(read, tmp_path, clip):
    path = remux(
        clip, tmp_path / "late.ts", lambda position, packet: packet if position > 3 else None
    )
    assert_on_marker(read(path), range(10, 37))


def test_avi_with_skipped_frames(read, tmp_path):
    slots = [0, 1, 2, 6, 7, 11]
    times_s = [Fraction(slot, 25) for slot in slots]
    results = read(write_clip(tmp_path / "a.avi", count=6, codec="mpeg4", times_s=times_s))
    assert times(results) == pytest.approx(times_s)
    assert_on_marker(results, range(6))


@pytest.mark.parametrize(
    ("name", "rate", "times_s"),
    [
        ("variable.mp4", 25, [0, 0.03, 0.1, 0.11, 0.5, 0.54]),
        ("ntsc.mp4", Fraction(30000, 1001), [Fraction(1001 * i, 30000) for i in range(6)]),
        ("late.ts", 25, [10 + Fraction(i, 25) for i in range(6)]),
    ],
)
def test_true_times_from_zero(read, tmp_path, name, rate, times_s):
    results = read(write_clip(tmp_path / name, count=6, rate=rate, times_s=times_s))
    assert times(results) == pytest.approx([float(t - times_s[0]) for t in times_s], abs=1e-5)


def test_joined_recordings_jump_back_and_change_size(read, tmp_path):
    kinds = [((320, 180), "yuv420p"), ((480, 270), "yuv420p"), ((480, 270), "yuv422p")]
    parts = [
        write_clip(tmp_path / "part.ts", size=s, pixel_format=f).read_bytes() for s, f in kinds
    ]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    results = read(path)
    assert [result.width for result in results] == [320] * 12 + [480] * 24
    assert times(results) == pytest.approx(np.arange(36) / 25)
    assert_on_marker(results, [*range(12)] * 3)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotation_tag(read, codec, tmp_path, quarter_turns):
    path = write_clip(
        tmp_path / "a.mp4",
        codec=codec,
        pictures=[np.rot90(screen(index), -quarter_turns) for index in range(4)],
        adjust=lambda stream: stream.set_display_rotation(90 * quarter_turns),
    )
    results = read(path)
    assert (results[0].width, results[0].height) == (WIDTH, HEIGHT)
    assert_on_marker(results)


@pytest.mark.parametrize(
    ("tag", "store"),
    [
        ({"hflip": True}, np.fliplr),
        ({"vflip": True}, np.flipud),
        ({"degrees": 90, "hflip": True}, lambda upright: np.rot90(np.fliplr(upright), -1)),
    ],
)
def test_mirror_tag(read, codec, tmp_path, tag, store):
    def adjust(stream):
        stream.set_display_rotation(**{"degrees": 0} | tag)

    assert_on_marker(
        read(
            write_clip(tmp_path / "a.mp4", codec=codec, pictures=[store(screen(0))], adjust=adjust)
        )
    )


@given(st.lists(st.none() | st.floats(-1e5, 1e5), min_size=1))
@settings(derandomize=True, database=None)
def test_whatever_the_stamps_time_starts_at_zero_and_never_goes_back(stamps_s):
    times_s = list(map(Clock(0.04).tick, stamps_s))
    assert times_s == sorted(times_s)
    assert times_s[0] == 0


@pytest.mark.parametrize(
    ("size", "matrix", "tagged", "full_range"),
    [
        ((320, 180), "bt601", True, False),
        ((320, 180), "bt709", True, False),
        ((320, 180), "bt709", True, True),
        ((1280, 720), "bt601", True, True),
        ((720, 576), "bt601", False, False),
        ((1280, 720), "bt709", False, False),
    ],
)
def test_colours(tmp_path, size, matrix, tagged, full_range):
    flat = np.full((*size[::-1], 3), (200, 60, 30), np.uint8)
    path = write_clip(
        tmp_path / "a.mp4", pictures=[flat], matrix=matrix, tagged=tagged, full_range=full_range
    )
    (frame,) = VideoFile(path).frames(Event())
    pixels = frame.picture.crop_and_resize(whole(frame.picture), 64, 64)
    assert np.abs(pixels - np.array([200, 60, 30])).max() <= 3


def test_interlaced_video_gives_its_top_field(read, tmp_path):
    woven = [screen(index, 720, 576) for index in range(6)]
    for index, pixels in enumerate(woven):
        pixels[1::2] = screen(index + 15, 720, 576)[1::2]
    options = {"x264-params": "tff=1"}
    results = read(
        write_clip(tmp_path / "a.ts", pictures=woven, pixel_format="yuv422p", options=options)
    )
    assert len(results) == 6
    assert_on_marker(results)


def add_cover(container):
    stream = container.add_stream("mjpeg", 1)
    stream.codec_context.width, stream.codec_context.height, stream.codec_context.pix_fmt = (
        640,
        640,
        "yuvj420p",
    )
    stream.disposition = av.stream.Disposition.attached_pic
    return lambda: stream.encode(av.VideoFrame(640, 640, "yuvj420p")) + stream.encode()


@pytest.mark.parametrize("before", [add_sound, add_cover])
def test_other_streams_first(read, codec, tmp_path, before):
    results = read(write_clip(tmp_path / "a.mp4", codec=codec, before=before))
    assert len(results) == 12
    assert_on_marker(results)


def test_tags_that_are_not_utf8(read, tmp_path):
    path = write_clip(tmp_path / "a.mp4", before=lambda c: c.metadata.update(title="M_ller"))
    path.write_bytes(path.read_bytes().replace(b"M_ller", "Müller".encode("latin-1")))
    assert_on_marker(read(path))


@pytest.mark.parametrize(
    "name", ["CASE.MP4", "côlon 12:30.mp4", "a=b.mp4", "100%d.mp4", os.fsdecode(b"M\xfcller.mp4")]
)
def test_file_names(read, tmp_path, clip, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(clip.read_bytes())
    assert len(read(name, out="boxes.jsonl")) == 37
