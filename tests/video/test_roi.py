import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from avpdn_stream.core.boxes import Rect, postprocess
from avpdn_stream.core.errors import UsageError
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.roi import AreaChooser, area_of_still
from avpdn_stream.video.synthetic import picture_area
from tests.clips import write_clip
from tests.marker import assert_on_marker, marker_pipeline, screen
from tests.screens import AREA, SCREENS, Screen, room, tissue

SIZE = (640, 360)
TRUE_AREA = picture_area(*SIZE)
BLACK = np.zeros((360, 640, 3), np.uint8)
_BAR_COLOURS = [(r, g, b) for g in (191, 0) for r in (191, 0) for b in (191, 0)]
BARS = np.repeat(np.array(_BAR_COLOURS, np.uint8), 80, 0)[None].repeat(360, 0)


def plain(index=0):
    return screen(index, *SIZE, marked=False)


def assert_near(area, wanted=TRUE_AREA):
    assert np.abs(np.subtract(area, wanted)).max() <= 6  # two pixels of the thumbnail


def with_inset(pixels):
    pixels[230:340, 20:160] = pixels[100:210, 300:440]
    return pixels


def with_grey_panel(pixels):
    pixels[:, : TRUE_AREA.x1] = np.maximum(pixels[:, : TRUE_AREA.x1], (70, 70, 90))
    return pixels


@pytest.mark.parametrize("furnish", [np.copy, with_inset, with_grey_panel])
def test_picture_beside_furniture(furnish):
    assert_near(area_of_still(Still(furnish(plain()))))


@pytest.mark.parametrize("name", SCREENS)
def test_panels_and_insets_stay_out_of_the_area(name):
    frames = [SCREENS[name].draw(index)[0] for index in range(0, 48, 8)]
    assert_near(area_of_still(Still(frames[0])), AREA)
    for area in follow(frames, preview=frames):
        assert_near(area, AREA)


def shaded(picture, dark_from):
    light = np.clip((dark_from - np.linspace(0, 1, picture.shape[1])) * 5, 0, 1)
    return (picture * light[:, None]).astype(np.uint8)


@pytest.mark.parametrize("turns", range(4))
def test_a_still_keeps_its_dark_half(turns):
    pixels = np.rot90(shaded(tissue(0)[:, :200], 0.55), turns).copy()
    assert area_of_still(Still(pixels)) == (0, 0, *pixels.shape[1::-1])


def test_a_dark_half_beside_a_panel_does_not_bring_the_panel_in():
    pixels, _ = Screen().draw(0, shaded(tissue(0), 0.55)[:, ::-1])
    area = area_of_still(Still(pixels))
    assert AREA.x1 - 60 <= area.x1 <= AREA.x1
    assert abs(area.x2 - AREA.x2) <= 6


def on_wallpaper(index):
    """No single frame tells this blurred pink panel from the picture that it surrounds."""
    scope = Screen(opening="round")
    pixels = np.array(Image.fromarray(room()[..., ::-1]).resize(SIZE))
    pixels[scope.field] = scope.draw(index, np.rot90(tissue(index), index // 8))[0][scope.field]
    return pixels


def test_in_video_the_picture_is_what_moves():
    frames = [on_wallpaper(index) for index in range(0, 64, 8)]
    assert area_of_still(Still(frames[0])).x1 < 100
    assert_near(follow(frames[:1], preview=frames)[0], AREA)
    live = follow([frame for frame in frames * 2 for _ in range(15)] + frames[-1:] * 600)
    assert_near(live[60], AREA)
    assert len(set(live[240:])) == 1  # A frozen picture does not bring the panel back.
    assert_near(live[-1], AREA)


def test_banner_above_the_picture():
    banner = np.full((40, 640, 3), (20, 60, 160), np.uint8)
    area = area_of_still(Still(np.concatenate([banner, plain()])))
    assert_near(area, np.add(TRUE_AREA, (0, 40, 0, 40)))


@pytest.mark.parametrize("pixels", [BLACK, BARS, plain()[70:290, 260:560]])
def test_no_furniture_or_no_picture_gives_the_whole_frame(pixels):
    assert area_of_still(Still(pixels)) == (0, 0, *pixels.shape[1::-1])


def follow(pictures, preview=()):
    chooser = AreaChooser("auto", stills=False)
    chooser.preview(map(Still, preview))
    return [chooser.area_of(Still(pixels)) for pixels in pictures]


@pytest.mark.parametrize("opening", [BLACK, BARS])
def test_opening_on_black_or_bars(opening):
    for area in follow([opening] * 20 + [plain(index) for index in range(5)])[20:]:
        assert_near(area)


def test_darkness_does_not_shrink_it():
    falloff = np.clip(np.linspace(-1.2, 1, 640), 0, 1)[:, None]
    shaded = (plain() * falloff).astype(np.uint8)
    assert_near(follow([plain()] * 5 + [BLACK] * 100 + [shaded] * 200)[-1])


def test_it_follows_a_change_of_layout():
    full = np.array(Image.fromarray(plain()[70:290, 260:560]).resize(SIZE))
    areas = follow([plain()] * 5 + [full] * 20 + [plain()] * 120)
    assert areas[24] == (0, 0, *SIZE)
    assert_near(areas[-1])


class Counted(Still):
    looks = 0

    def crop_and_resize(self, area, width, height):
        self.looks += 1
        return super().crop_and_resize(area, width, height)


@pytest.mark.parametrize(("pixels", "most_looks"), [(plain(), 60), (BLACK, 500)])
def test_an_unchanging_screen_is_rarely_looked_at_but_a_change_is_seen(pixels, most_looks):
    chooser, picture = AreaChooser("auto", stills=False), Counted(pixels)
    for _ in range(5000):
        chooser.area_of(picture)
    assert picture.looks <= most_looks
    moved = Still(np.ascontiguousarray(plain()[:, ::-1]))
    assert [chooser.area_of(moved) for _ in range(120)][-1].x1 in range(8, 20)


@given(st.integers(1, 400), st.integers(1, 6), st.booleans(), st.integers(0, 255))
@settings(derandomize=True, database=None, deadline=None, max_examples=40)
def test_slivers_have_an_area(length, breadth, upright, level):
    shape = (length, breadth) if upright else (breadth, length)
    assert area_of_still(Still(np.full((*shape, 3), level, np.uint8))).size


def test_a_recording_has_its_area_from_the_first_frame(tmp_path):
    pictures = [BARS] * 3 + [plain(index) for index in range(12)]
    for result in marker_pipeline(write_clip(tmp_path / "a.mp4", pictures=pictures, rate=1)):
        assert_near(result.roi)


@pytest.mark.parametrize(
    ("roi", "area"), [("full", (0, 0, 320, 180)), ("101,21,999,171", (101, 21, 320, 171))]
)
def test_given_areas_keep_whole_frame_pixels(clip, roi, area):
    results = list(marker_pipeline(clip, roi=roi))
    assert {result.roi for result in results} == {area}
    assert_on_marker(results)


@pytest.mark.parametrize("roi", ["400,0,500,100", "100,50,80,40"])
def test_useless_areas_are_refused(clip, roi):
    with pytest.raises(UsageError, match="roi"):
        marker_pipeline(clip, roi=roi)


def test_boxes_are_clipped_sorted_and_not_repeated():
    output = np.array(
        [[0.4, 0.4, 0.6, 0.6, 0.5], [-0.1, 0.9, 0.2, 1.3, 0.8], [0.41, 0.4, 0.6, 0.6, 0.7]], "f4"
    )
    (boxes,) = postprocess(output[None], [Rect(100, 0, 200, 50)], ["polyp"], 0.5)
    assert [(box.xyxy, box.score) for box in boxes] == [
        ((100, 45, 120, 50), 0.8),
        ((141, 20, 160, 30), 0.7),
    ]


@given(st.integers(0, 3), *[st.integers(0, 5)] * 2, *[st.integers(1, 4)] * 2)
@settings(derandomize=True, database=None)
def test_an_area_covers_the_same_pixels_before_turning(turns, x, y, width, height):
    stored = np.arange(120).reshape(10, 12)
    upright = np.rot90(stored, turns)
    x1, y1, x2, y2 = Rect(x, y, x + width, y + height).before_turning(turns, *upright.shape[::-1])
    assert (np.rot90(stored[y1:y2, x1:x2], turns) == upright[y : y + height, x : x + width]).all()
