import os

import numpy as np
import pytest
from PIL import Image, ImageOps

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.video.pictures.still import open_image
from tests.marker import assert_on_marker, marker_pipeline, screen


def save(path, index=0, size=(320, 180), mode="RGB", **options):
    Image.fromarray(screen(index, *size)).convert(mode).save(path, **options)


def test_a_pipe_among_the_images_is_damage(tmp_path):
    save(tmp_path / "1.jpg")
    os.mkfifo(tmp_path / "2.jpg")
    save(tmp_path / "3.jpg")
    pipeline = marker_pipeline(tmp_path)
    assert [result.file for result in pipeline] == ["1.jpg", "3.jpg"]
    assert "2.jpg: is a pipe" in pipeline.feeds[0].damage[0]


def test_frames_that_are_still_being_saved_are_never_complete(tmp_path):
    save(tmp_path / "1.jpg")
    with pytest.raises(SourceError, match="still being written"):
        marker_pipeline(tmp_path, fps=25, sinks=[lambda _: save(tmp_path / "2.jpg")]).run()


def test_mixed_folder_in_natural_order(tmp_path):
    save(tmp_path / "1.jpg", 0, quality=95)
    save(tmp_path / "2.PNG", 1, (480, 270), "RGBA")
    save(tmp_path / "9.tif", 2)
    save(tmp_path / "10.bmp", 3, (640, 360))
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    Image.fromarray(np.rot90(screen(4))).save(tmp_path / "11.jpeg", exif=exif, quality=95)
    for junk in (".DS_Store", "Thumbs.db", "._1.jpg"):
        (tmp_path / junk).write_bytes(b"junk")
    pipeline = marker_pipeline(tmp_path)
    results = list(pipeline)
    assert [result.file for result in results] == ["1.jpg", "2.PNG", "9.tif", "10.bmp", "11.jpeg"]
    assert pipeline.status == "complete"
    assert_on_marker(results)
    assert results[0].record()["time_s"] is None
    assert set(results[0].record()["boxes"][0]) == {"xyxy", "score", "label"}


@pytest.mark.parametrize(
    ("dtype", "level"),
    [(np.uint8, 100), (np.uint16, 100 * 257), (np.uint16, 1606), (np.float32, 100 / 255)],
)
def test_grey_levels_survive(tmp_path, dtype, level):
    Image.fromarray(np.full((8, 8), level, dtype)).save(tmp_path / "grey.tif")
    assert open_image(tmp_path / "grey.tif").getpixel((0, 0)) == (100, 100, 100)


def test_an_unreadable_image_leaves_a_gap(tmp_path):
    for index in range(3):
        save(tmp_path / f"{index}.png", index)
    (tmp_path / "1.png").write_bytes((tmp_path / "1.png").read_bytes()[:500])
    pipeline = marker_pipeline(tmp_path)
    assert [result.frame for result in pipeline] == [0, 2]
    assert pipeline.status == "damaged"
    assert "1.png" in pipeline.feeds[0].damage[0]


def test_fps_makes_a_tracked_video(tmp_path):
    for index in range(6):
        save(tmp_path / f"{index}.png", index)
    results = list(marker_pipeline(tmp_path, fps=10))
    assert [result.time_s for result in results] == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert [result.boxes[0].confirmed for result in results] == [False] * 2 + [True] * 4
    assert len({result.roi for result in results}) == 1


def test_stills_have_no_events(tmp_path):
    save(tmp_path / "1.png")
    with pytest.raises(UsageError, match="--fps"):
        marker_pipeline(tmp_path, events=tmp_path / "events.jsonl")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_every_exif_orientation(tmp_path, name, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        assert np.array_equal(open_image(tmp_path / name), ImageOps.exif_transpose(image))


def test_what_cannot_be_examined_is_named(tmp_path):
    save(tmp_path / "1.png")
    (tmp_path / "2.png").symlink_to("gone.png")
    save(tmp_path / "3.tif", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    Image.new("RGB", (8, 8)).save(tmp_path / "4.png")
    pipeline = marker_pipeline(tmp_path, roi="100,0,320,180")
    assert [result.file for result in pipeline] == ["1.png"]
    damage = pipeline.feeds[0].damage
    assert all(name in text for name, text in zip(("2.png", "3.tif", "4.png"), damage, strict=True))
