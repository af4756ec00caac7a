import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from avpdn_stream import Box
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.records import Result
from avpdn_stream.render.encoder import frame_of
from avpdn_stream.render.overlay import CONFIRMED, draw_boxes, draw_on_frame
from avpdn_stream.sinks.annotated import annotated
from avpdn_stream.video.pictures.av_frame import AvPicture
from tests.clips import add_sound, decode, write_clip
from tests.command import wait_for
from tests.marker import (
    MarkerEngine,
    in_background,
    marker_pipeline,
    screen,
    wait_for_more,
)


def annotate(source):
    marker_pipeline(source, annotate=source.with_name("out.mp4")).run()
    return source.with_name("out.mp4")


def test_it_keeps_size_times_and_colours_but_no_sound_or_tags(tmp_path):
    def sound_and_name(container):
        container.metadata["title"] = "Jane Doe"
        return add_sound(container)

    times_s = [0, 0.03, 0.1, 0.11, 0.5, 0.54]
    out = annotate(write_clip(tmp_path / "a.mp4", count=6, times_s=times_s, before=sound_and_name))
    frames = decode(out)
    assert [frame.time for frame in frames] == pytest.approx(times_s)
    assert np.median(np.abs(frames[0].to_ndarray(format="rgb24").astype(int) - screen(0))) <= 2
    with av.open(str(out)) as container:
        assert [stream.type for stream in container.streams] == ["video"]
    assert b"Jane" not in out.read_bytes()


@pytest.mark.parametrize("xyxy", [(131, 51, 190, 111), (0, 0, 320, 180), (0, 3, 41, 171)])
def test_drawing_in_yuv_gives_what_drawing_in_rgb_does(xyxy, tmp_path):
    frame = decode(write_clip(tmp_path / "a.mp4", count=1, matrix="bt709"))[0]
    boxes, before = [Box(xyxy, 0.9, "polyp", 1, True)], frame.to_ndarray().copy()
    draw_on_frame(found := frame_of(AvPicture(frame)), boxes)
    draw_boxes(image := frame.to_image(), boxes)
    wanted = av.VideoFrame.from_image(image).reformat(format="yuv420p", dst_colorspace="itu709")
    gap = np.abs(found.to_ndarray().astype(int) - wanted.to_ndarray())
    assert (gap > 20).mean() < 0.001 and gap.mean() < 1
    assert np.array_equal(frame.to_ndarray(), before)


@pytest.mark.parametrize(
    "clip",
    [
        {},
        {"pixel_format": "yuv422p10le"},
        {"options": {"x264-params": "tff=1"}},
        {"full_range": True},
        {"matrix": "bt601"},
        {"pixel_format": "yuv420p10le", "options": {"x264-params": "transfer=smpte2084"}},
        {"pixel_format": "yuv420p10le", "options": {"x264-params": "transfer=arib-std-b67"}},
    ],
    ids=str,
)
def test_the_encoder_gets_the_picture_that_the_model_saw(clip, tmp_path):
    pixels = screen(0, 328, 180).copy()
    if clip.get("options") == {"x264-params": "tff=1"}:
        pixels[1::2] //= 2  # The field that must be left out.
    path = write_clip(tmp_path / "a.mp4", pictures=[pixels], **{"matrix": "bt709"} | clip)
    result = Result.of(AvPicture(decode(path)[0]))
    found = frame_of(result.picture).to_ndarray(format="rgb24", src_colorspace="itu709")
    assert np.percentile(np.abs(found.astype(int) - result.pixels()), 90) <= 4


def test_the_frozen_notice_leaves_the_middle_and_the_polyp_clear(clip):
    result = Result.of(AvPicture(decode(clip)[0]))
    result.boxes = [Box((150, 0, 200, 40), 0.9, "polyp", 1, True)]
    plain = annotated(result).to_ndarray()[:180]
    result.frozen = True
    changed = annotated(result).to_ndarray()[:180] != plain
    assert changed.sum() > 50 and not (changed[30:].any() or changed[:40, 150:200].any())


def test_it_looks_as_a_turned_source_with_wide_pixels_does(tmp_path):
    def adjust(stream):
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    pictures = [np.rot90(screen(index), -1) for index in range(3)]
    out = annotate(write_clip(tmp_path / "a.mp4", pictures=pictures, adjust=adjust))
    with av.open(str(out)) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(3, 4)
    first = decode(out)[0]
    assert (first.width, first.height, first.rotation) == (320, 180, 0)


def test_odd_sizes_gain_a_pixel_for_browsers(tmp_path):
    frames = decode(
        annotate(write_clip(tmp_path / "a.mp4", size=(321, 181), pixel_format="yuv444p"))
    )
    assert {(f.width, f.height, f.format.name) for f in frames} == {(322, 182, "yuv420p")}


@pytest.mark.parametrize("confirmed", [False, True])
@pytest.mark.parametrize(
    "corners", [[(150, 60, 200, 100)], [(0, 0, 40, 30)], [(150, 60, 200, 100), (140, 20, 230, 58)]]
)
def test_the_overlay_never_covers_a_polyp(corners, confirmed):
    image = Image.fromarray(screen(0))
    draw_boxes(image, [Box(xyxy, 0.9, "polyp", n, confirmed) for n, xyxy in enumerate(corners)])
    changed = (np.asarray(image) != screen(0)).any(2)
    assert changed.sum() > 100
    assert not any(changed[y1:y2, x1:x2].any() for x1, y1, x2, y2 in corners)
    assert (np.asarray(image) == CONFIRMED).all(2).any() == confirmed


def test_a_larger_box_on_the_same_track_does_not_hide_it():
    images = [Image.fromarray(screen(0)) for _ in range(2)]
    small, large = (150, 60, 200, 100), (130, 40, 220, 130)
    draw_boxes(images[0], [Box(small, 0.9, "polyp", 1, True), Box(large, 0.5, "polyp", 1, True)])
    draw_boxes(images[1], [Box(large, 0.9, "polyp", 1, True)])
    assert images[0] == images[1]


def test_a_live_recording_lasts_through_drops_and_outages(server, camera, tmp_path):
    out, engine = tmp_path / "live.mp4", MarkerEngine(batch_size=1, lanes=1, seconds=0.15)
    with in_background(camera.url, annotate=out, engine=engine) as (pipeline, results):
        wait_for_more(results, 5)
        server.kill()
        wait_for(lambda: pipeline.feeds[0].quiet_s > 2)
        server.start()
        wait_for_more(results, 5)
    with av.open(str(out)) as container:
        duration_s = container.duration / av.time_base
    assert duration_s == pytest.approx(pipeline.feeds[0].newest_time_s - results[0].time_s, abs=0.1)
    assert any(np.median(frame.to_ndarray(format="rgb24")) < 5 for frame in decode(out))  # the card


def test_what_is_on_disk_plays_before_the_file_is_closed(camera, tmp_path):
    out, copy = tmp_path / "live.mp4", tmp_path / "as if killed.mp4"
    with in_background(camera.url, annotate=out) as (_, results):
        wait_for_more(results, 30)
        wait_for(lambda: out.exists() and out.read_bytes().count(b"moof") >= 2)
        copy.write_bytes(out.read_bytes())
    assert len(decode(copy)) >= 5
    assert not any(result.boxes == [] for result in marker_pipeline(copy))


WITH_LITTLE_ROOM = """
import resource, sys
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.records import Result
from tests.marker import marker_pipeline

clip, out, *limits = sys.argv[1:]
for limit in map(int, limits):
    pipeline = marker_pipeline(clip, annotate=out, overwrite=True)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    try:
        pipeline.run()
    except AvpdnError as error:
        print(pipeline.status, error)
"""


def test_the_old_video_survives_a_full_disk_and_gives_way_to_a_whole_one(clip, tmp_path):
    out = tmp_path / "out.mp4"
    out.write_bytes(b"old")
    marker_pipeline(clip, annotate=out, overwrite=True).run()
    assert len(decode(out)) == 37
    size = out.stat().st_size
    out.write_bytes(b"old")
    limits = map(str, (10, size // 2, size - 10))  # In the header, the frames and the index.
    command = [sys.executable, "-c", WITH_LITTLE_ROOM, clip, out, *limits]
    said = subprocess.check_output(command, text=True, cwd=Path(__file__).parents[2])
    assert said.splitlines() == [f"failed {out}: File too large"] * 3
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize("last_frame", [5, 36])
def test_removing_its_folder_fails_the_run(clip, tmp_path, last_frame):
    def remove(result):
        if result.frame == last_frame:
            wait_for(lambda: out.exists() and out.stat().st_size)
            shutil.rmtree(out.parent)

    out = tmp_path / "folder/out.mp4"
    pipeline = marker_pipeline(clip, annotate=out, sinks=[remove])
    with pytest.raises(AvpdnError, match="was removed during the run"):
        pipeline.run()
    assert pipeline.status == "failed"


def test_doubled_braces_in_its_path_are_plain(clip, tmp_path):
    marker_pipeline(f"a={clip}", annotate=tmp_path / "{{feed}-{feed}.mp4").run()
    assert [path.name for path in tmp_path.iterdir()] == ["{feed}-a.mp4"]
