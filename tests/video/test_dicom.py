import os
import shutil
import tracemalloc
from functools import partial
from pathlib import Path
from threading import Event

import numpy as np
import pydicom
import pytest
from pydicom import uid

from avpdn_stream.core.errors import SourceError
from avpdn_stream.results.pictures import reopen_source, with_pictures
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.video.sources.dicom import is_dicom
from avpdn_stream.video.sources.opening import open_source
from tests.clips import packet_spans, write_clip
from tests.dicom_files import IDENTITY, jpeg_dicom, plain_dicom, video_dicom
from tests.marker import assert_on_marker, marker_pipeline, screen

SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"  # Other programs wrote these.


def screens(count):
    return [screen(index) for index in range(count)]


def read(path, status="complete", **options):
    pipeline = marker_pipeline(path, **options)
    results = list(pipeline)
    assert pipeline.status == status
    return results


@pytest.mark.parametrize("fragments", [1, 23])
@pytest.mark.parametrize(
    ("name", "codec", "syntax"),
    [
        ("a.mp4", "libx264", uid.MPEG4HP41),
        ("a.ts", "libx264", uid.MPEG4HP41F),
        ("a.mp4", "libx265", uid.HEVCMP51),
        ("a.mpg", "mpeg2video", uid.MPEG2MPML),
        ("a.ts", "mpeg2video", uid.MPEG2MPHL),
        ("a.m2v", "mpeg2video", uid.MPEG2MPMLF),
    ],
)
def test_video_gives_the_records_of_the_same_clip_as_a_file(
    tmp_path, name, codec, syntax, fragments
):
    clip = write_clip(tmp_path / name, codec=codec)
    results = read(video_dicom(tmp_path / "IM000001", clip, syntax, fragments, FrameTime=40))
    assert len(results) == 12
    assert results == read(clip)


def test_a_stream_without_timestamps_takes_the_files_times(tmp_path):
    path = video_dicom(tmp_path / "a.dcm", write_clip(tmp_path / "a.h264"), FrameTime=20)
    assert [result.time_s for result in read(path)] == pytest.approx(np.arange(12) * 0.02)


@pytest.mark.parametrize(
    "write",
    [
        jpeg_dicom,
        partial(jpeg_dicom, fragments=3),
        partial(jpeg_dicom, colours="RGB"),
        plain_dicom,
        partial(plain_dicom, syntax=uid.ImplicitVRLittleEndian, PlanarConfiguration=1),
        partial(plain_dicom, colours="YBR_FULL"),
    ],
)
def test_every_frame_of_a_run_of_pictures(tmp_path, write):
    results = read(write(tmp_path / "a.jpg", screens(37), FrameTime=50), pixels=True)
    assert [result.time_s for result in results] == pytest.approx(np.arange(37) * 0.05)
    assert_on_marker(results)
    assert np.abs(results[5].pixels().astype(int) - screen(5)).mean() < 2


@pytest.mark.parametrize(
    ("tags", "options", "times_s"),
    [
        ({"FrameTimeVector": [0, 40, 100, 10]}, {}, [0, 0.04, 0.14, 0.15]),
        ({"FrameTimeVector": [0, 40, 100, 10]}, {"start": 0.1}, [0.14, 0.15]),
        ({"CineRate": 10}, {}, [0, 0.1, 0.2, 0.3]),
        ({}, {"fps": 2}, [0, 0.5, 1, 1.5]),
    ],
)
def test_times(tmp_path, tags, options, times_s):
    path = plain_dicom(tmp_path / "a.dcm", screens(4), **tags)
    assert [result.time_s for result in read(path, **options)] == times_s


@pytest.mark.parametrize("write", [jpeg_dicom, plain_dicom])
def test_a_single_picture_is_a_still(tmp_path, write):
    (result,) = read(write(tmp_path / "IM1", screens(1)))
    assert (result.time_s, result.file) == (None, "IM1")
    assert_on_marker([result])


@pytest.mark.parametrize(
    "name",
    [
        "SC_rgb_jpeg_gdcm.dcm",
        "SC_rgb_jpeg_dcmtk.dcm",
        "SC_rgb_dcmtk_+eb+cr.dcm",
        "SC_rgb_jls_lossy_line.dcm",
        "SC_rgb_gdcm_KY.dcm",
        "SC_rgb_rle_16bit_2frame.dcm",
        "SC_ybr_full_422_uncompressed.dcm",
    ],
)
def test_colour_bars_that_other_programs_wrote(name):
    pixels = next(open_source("0", SAMPLES / name).frames(Event())).pixels()
    bars = [[255, 0, 0], [255, 128, 128], [0, 255, 0], [128, 255, 128], [0, 0, 255]]
    np.testing.assert_allclose(pixels[5:50:10, 50], bars, atol=10)


@pytest.mark.parametrize("kind", ["ts", "jpeg", "plain"])
def test_a_file_that_is_cut_short_is_damaged(tmp_path, kind):
    path = tmp_path / "a.dcm"
    if kind == "ts":  # The stream alone would look whole.
        clip = write_clip(tmp_path / "a.ts", count=20)
        start = video_dicom(path, clip).read_bytes().index(clip.read_bytes()[:188])
        os.truncate(path, start + packet_spans(clip)[10][0])
    else:
        (jpeg_dicom if kind == "jpeg" else plain_dicom)(path, screens(20), FrameTime=40)
        os.truncate(path, int(path.stat().st_size * 0.53))
    results = read(path, "damaged")
    assert len(results) == 10
    assert_on_marker(results)


def test_a_broken_picture_leaves_a_gap(tmp_path):
    path = jpeg_dicom(tmp_path / "a.dcm", screens(5), FrameTime=40)
    pieces = path.read_bytes().split(b"\xff\xd8\xff")
    pieces[3] = bytes(700) + pieces[3][700:]
    path.write_bytes(b"\xff\xd8\xff".join(pieces))
    assert [result.frame for result in read(path, "damaged")] == [0, 1, 3, 4]


def test_files_without_pictures_are_refused_by_name(tmp_path, clip):
    with pytest.raises(SourceError, match="holds no pictures"):
        marker_pipeline(SAMPLES / "test-SR.dcm")
    jpeg_dicom(tmp_path / "IM1", screens(1))
    with pytest.raises(SourceError, match="holds DICOM files"):
        marker_pipeline(tmp_path)
    os.mkfifo(tmp_path / "pipe")
    assert not any(map(is_dicom, (clip, tmp_path, tmp_path / "pipe", tmp_path / "missing")))


def test_memory_does_not_grow_with_the_file(tmp_path):
    path = plain_dicom(tmp_path / "a.dcm", screens(1) * 200, FrameTime=40)
    tracemalloc.start()
    count = sum(1 for _ in open_source("0", path).frames(Event()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (count, peak < path.stat().st_size / 10) == (200, True)


@pytest.mark.parametrize("kind", ["video", "frames", "still"])
def test_pictures_are_found_again_and_no_output_names_the_patient(tmp_path, clip, kind, caplog):
    path, out = tmp_path / "IM1", tmp_path / "out"
    if kind == "video":
        video_dicom(path, clip, fragments=5)
    else:
        jpeg_dicom(path, screens(1 if kind == "still" else 9), FrameTime=1000)
    more = {} if kind == "still" else {"annotate": out / "a.mp4", "events": out / "e.jsonl"}
    results = read(path, out=out / "a.jsonl", pixels=True, **more)
    written = b"".join(map(Path.read_bytes, out.iterdir())) + caplog.text.encode()
    assert not [value for value in IDENTITY.values() if value[:8].encode() in written]
    shutil.move(path, out)
    stored = StoredResults(out / "a.jsonl")
    for again in with_pictures(list(stored)[::4], reopen_source(stored, "0", None)):
        np.testing.assert_array_equal(again.pixels(), results[again.frame].pixels())
