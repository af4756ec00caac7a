"""`--start`, `--end` and `--every` give the very frames, numbers and times of a whole run."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from avpdn_stream import Settings
from avpdn_stream.core.errors import UsageError
from avpdn_stream.video.decode.decoding import Decoding
from tests.clips import packet_spans, remux, write_clip
from tests.marker import marker_pipeline, screen

UNEVEN = [10 + Fraction(index * index, 1000) + Fraction(index, 50) for index in range(45)]
KINDS = {
    "a.mp4": {},
    "open-gop.mkv": {"options": {"x264-params": "open-gop=1"}},
    "variable.mp4": {"times_s": UNEVEN},
    "ntsc.ts": {"rate": Fraction(30000, 1001)},
    "hevc.mp4": {"codec": "libx265", "options": {"g": "10"}},
    "mpeg2.ts": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "a.avi": {"codec": "mpeg4"},
    "a.h264": {},
    "refresh.mp4": {"options": {"x264-params": "intra-refresh=1:bframes=0"}},
    "a.webm": {"codec": "libvpx-vp9"},
}


def seen(source, **options):
    pipeline = marker_pipeline(source, roi="full", **options)
    frames = [(r.frame, r.time_s, r.boxes[0].xyxy) for r in pipeline]
    assert pipeline.status == "complete"
    return frames


@pytest.fixture(scope="module", params=[*KINDS, "late.ts"])
def recording(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("selection") / request.param
    if request.param == "late.ts":
        whole = write_clip(path.with_suffix(".mp4"), count=50)
        remux(whole, path, lambda position, packet: packet if position > 3 else None)
    else:
        write_clip(path, count=45, **KINDS[request.param])
    return path, seen(path)


@given(first=st.integers(0, 39), count=st.integers(1, 12), every=st.integers(1, 3))
@settings(max_examples=8, deadline=None, derandomize=True, database=None)
def test_a_part_is_a_slice_of_the_whole(recording, first, count, every):
    path, whole = recording
    end = whole[first + count][1] if first + count < len(whole) else None
    wanted = [frame for frame in whole[first : first + count] if frame[0] % every == 0]
    assert seen(path, start=whole[first][1], end=end, every=every) == wanted


def test_a_late_start_does_not_decode_what_comes_before(clip, monkeypatch):
    pipeline, sent, send = marker_pipeline(clip, start=1.3), [], Decoding._send
    monkeypatch.setattr(Decoding, "_send", lambda *all: sent.append(1) or send(*all))
    assert [result.frame for result in pipeline] == [33, 34, 35, 36]
    assert len(sent) <= 8


def test_images(tmp_path):
    for index in range(9):
        Image.fromarray(screen(index)).save(tmp_path / f"{index}.png")
    assert [frame[0] for frame in seen(tmp_path, every=4)] == [0, 4, 8]
    assert [frame[:2] for frame in seen(tmp_path, fps=2, start=1, end=2)] == [(2, 1), (3, 1.5)]
    with pytest.raises(UsageError, match="--fps"):
        seen(tmp_path, start=1)


@pytest.mark.parametrize(("text", "seconds"), [("90", 90), ("1:30.5", 90.5), ("1:00:01", 3601)])
def test_times(text, seconds):
    assert Settings(start=text).selection.start_s == seconds


def test_damage_near_the_start_of_a_part_in_a_variable_rate_file(tmp_path):
    path = write_clip(tmp_path / "a.mp4", count=45, times_s=UNEVEN, options={"bf": "0"})
    data, (start, _) = bytearray(path.read_bytes()), packet_spans(path)[24]
    data[start : start + 5] = b"\xff" * 5
    path.write_bytes(data)
    whole = [(result.frame, result.time_s) for result in marker_pipeline(path)]
    assert [frame for frame, _ in whole] == [frame for frame in range(45) if frame != 24]
    for first in (26, 40):
        part = marker_pipeline(path, start=whole[first][1])
        assert [(result.frame, result.time_s) for result in part] == whole[first:]
