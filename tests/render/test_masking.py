import cv2
import numpy as np
import pytest

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.records import Result
from avpdn_stream.render.masking import Masker, SafePicture
from avpdn_stream.video.pictures.still import Still
from tests.screens import AREA, SCREENS, Screen, shown_by, tissue


def masked(pixels, masker):
    picture = Still(pixels)
    return masker.mask_of(picture).apply(Result.of(picture), 1.0)


def masker_of(screen):
    return Masker(Still(screen.draw(index)[0]) for index in range(7, 49, 7))


@pytest.mark.parametrize("video", [False, True])
@pytest.mark.parametrize("name", SCREENS)
def test_names_and_insets_go_and_the_polyp_stays(name, video):
    screen = SCREENS[name]
    pixels, secret = screen.draw(0)
    picture = masked(pixels, masker_of(screen) if video else Masker())
    shown = shown_by(picture)
    assert not (shown & secret).any()
    assert (shown & ~screen.field).mean() < 0.002
    assert shown[screen.field].mean() > 0.75
    assert shown[150:235, 420:510].all()  # The polyp and its glint are here.
    x1, y1, x2, y2 = picture.area
    kept = shown[y1:y2, x1:x2]
    assert (picture.pixels[kept] == pixels[y1:y2, x1:x2][kept]).all()


def test_scattered_glints_are_not_writing():
    picture, random = cv2.resize(tissue(0), (420, 360)), np.random.default_rng(0)
    for x, y, long, short, angle in random.integers(
        (60, 60, 2, 1, 0), (360, 300, 7, 4, 180), (25, 5)
    ).tolist():
        cv2.ellipse(picture, (x, y), (long, short), angle, 0, 360, (255, 255, 250), -1, cv2.LINE_AA)
    pixels, _ = Screen().draw(0, cv2.GaussianBlur(picture, (3, 3), 0))
    assert shown_by(masked(pixels, Masker()))[50:310, 250:570].all()


def test_a_banner_goes_and_the_tissue_below_it_stays():
    pixels, _ = Screen(opening="square").draw(0)
    pixels[250:274, 200:480] = (10, 20, 160)
    shown = shown_by(masked(pixels, Masker()))
    assert not shown[250:274, 200:480].any()
    assert shown[295:350, 220:480].all()


def test_a_logo_and_faint_writing_go_because_they_stand_still():
    screen = Screen(logo=(560, 120), texts=(((330, 300), 18, (228, 160, 135)),))
    pixels, secret = screen.draw(0)
    assert not (shown_by(masked(pixels, masker_of(screen))) & secret).any()


def test_writing_that_the_survey_did_not_see_goes_too():
    pixels, secret = SCREENS["on the tissue"].draw(0)
    assert not (shown_by(masked(pixels, masker_of(Screen()))) & secret).any()


def test_a_change_of_layout_is_followed():
    full = [cv2.resize(tissue(index), (640, 360)) for index in range(0, 42, 7)]
    pixels, secret = SCREENS["beige panel"].draw(0)
    picture = masked(pixels, Masker(map(Still, full)))
    assert picture.area.iou(AREA) > 0.95
    assert not (shown_by(picture) & secret).any()
    assert masked(full[0], masker_of(Screen())).area == (0, 0, 640, 360)


@pytest.mark.parametrize("size", [(8, 6), (33, 47), (200, 90)])
def test_tiny_frames(size):
    assert masked(cv2.resize(tissue(0), size), Masker()).pixels.shape == (*size[::-1], 3)


def test_boxes_follow_the_picture():
    picture = SafePicture(None, Rect(100, 10, 200, 60), None)
    assert picture.locate((90, 20, 150, 70)) == (0, 10, 50, 50)
    assert picture.locate((0, 20, 100, 40)) is None
