from dataclasses import replace

import numpy as np
import pytest

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.records import Result
from avpdn_stream.engine.base import Outputs
from avpdn_stream.render.masking import SafePicture, Withheld
from avpdn_stream.results import screening
from avpdn_stream.results.pictures import safe_pictures, safe_still, with_pictures
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source
from tests.clips import write_clip
from tests.marker import MarkerEngine, marker_detector, marker_pipeline
from tests.screens import AREA, SCREENS, Screen, room, shown_by

SCREEN = SCREENS["beige panel"]
ROOM_FRAMES, FRAMES = 10, 60


class SceneEngine(MarkerEngine):
    """It calls a red picture `inside`, and finds a polyp in the middle of each."""

    def __call__(self, pictures):
        middles = np.array([each[100:156, 100:156].mean((0, 1)) for each in pictures])
        scenes = [(1, 0, 0) if r > b else (0, 1, 0) if g > 20 else (0, 0, 1) for r, g, b in middles]
        boxes = np.tile(np.float32([0.5, 0.4, 0.75, 0.65, 0.9]), (len(pictures), 1, 1))
        return Outputs(boxes, np.float32(scenes))


@pytest.fixture
def second_look(monkeypatch):
    detector = marker_detector(SceneEngine())
    monkeypatch.setattr(screening, "scene_detector", lambda: detector)


@pytest.fixture
def no_second_look(monkeypatch):
    monkeypatch.setattr(screening, "scene_detector", lambda: None)


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Six seconds, of which the first is in the room."""
    folder = tmp_path_factory.mktemp("procedure")
    frames = [SCREEN.draw(i, room(i) if i < ROOM_FRAMES else None)[0] for i in range(FRAMES)]
    clip = write_clip(folder / "a.mp4", pictures=frames, rate=10)
    marker_pipeline(clip, engine=SceneEngine(), out=folder / "a.jsonl", roi="full").run()
    return StoredResults(folder / "a.jsonl")


def pictures_of(stored, frames, **changes):
    results = [replace(each, **changes) for each in stored if each.frame in frames]
    return list(safe_pictures(stored, "0", results))


def test_frames_inside_show_only_the_field_whatever_the_roi_was(stored, second_look):
    outside, *inside = pictures_of(stored, (9, 10, 11, 12, 50))
    assert outside == Withheld(outside.result, screening.OUTSIDE)
    assert [each.result.frame for each in inside] == [10, 11, 12, 50]
    for picture in inside:
        assert picture.area.iou(AREA) > 0.95
        assert not (shown_by(picture) & SCREEN.draw(0)[1]).any()


@pytest.mark.parametrize("scene", ["inside", None])
def test_the_room_is_withheld_even_if_the_records_do_not_say_so(stored, second_look, scene):
    kinds = [type(each) for each in pictures_of(stored, (3, 9, 10, 50), scene=scene)]
    assert kinds == [Withheld, Withheld, SafePicture, SafePicture]


def test_a_room_that_the_run_mistook_all_through_is_withheld(tmp_path, second_look):
    class Credulous(SceneEngine):
        def __call__(self, pictures):
            return (
                super()
                .__call__(pictures)
                ._replace(scene=np.float32([(0.4, 0.6, 0)] * len(pictures)))
            )

    clip = write_clip(tmp_path / "a.mp4", pictures=[SCREEN.draw(i, room(i))[0] for i in range(6)])
    marker_pipeline(clip, engine=Credulous(), out=tmp_path / "a.jsonl").run()
    stored = StoredResults(tmp_path / "a.jsonl")
    assert {each.scene for each in stored} == {"inside"}
    assert {each.reason for each in safe_pictures(stored, "0", stored)} == {screening.DOUBTFUL}


def test_without_a_second_look_less_is_shown(stored, no_second_look):
    next_to_the_room, later = pictures_of(stored, (12, 50))
    assert next_to_the_room.reason == screening.DOUBTFUL
    assert later.area.iou(AREA) > 0.95
    box = Box((420, 150, 510, 235), 0.9, "polyp")
    (old,) = pictures_of(stored, (50,), scene=None, boxes=[box])
    assert old.area.size < 0.3 * AREA.size
    assert old.pixels.shape[:2] == (old.area.height, old.area.width)
    x1, y1, x2, y2 = old.locate(box.xyxy)
    assert (x2 - x1, y2 - y1) == (90, 85)


@pytest.mark.parametrize("looks", ["second_look", "no_second_look"])
@pytest.mark.parametrize("scene", ["inside", None])
def test_stills(request, looks, scene):
    request.getfixturevalue(looks)
    frames = SCREEN.draw(0)[0], SCREEN.draw(0, room())[0], np.zeros((360, 640, 3), np.uint8)
    colon, *others = (safe_still(replace(Result.of(Still(each)), scene=scene)) for each in frames)
    assert shown_by(colon)[160:200, 380:440].all()
    assert [each.reason for each in others] == [screening.DOUBTFUL, screening.NO_FIELD]


def test_a_name_that_pops_up_is_hidden_from_its_first_frame(tmp_path, second_look):
    named = Screen(texts=(((260, 60), 20, "white"),))
    frames = [(named if 13 <= index < 23 else Screen()).draw(index) for index in range(32)]
    clip = write_clip(tmp_path / "a.mp4", pictures=[pixels for pixels, _ in frames])
    marker_pipeline(clip, engine=SceneEngine(), out=tmp_path / "a.jsonl").run()
    stored = StoredResults(tmp_path / "a.jsonl")
    for picture, (_, secret) in zip(safe_pictures(stored, "0", stored), frames, strict=True):
        assert not (shown_by(picture) & secret).any()


class Unseekable(Source):
    decoded = 0

    def frames(self, stop, wanted=None):
        for index in range(1000):
            self.decoded += 1
            yield Result.of(Still(np.full((2, 2, 3), index % 256, np.uint8)), index, float(index))


def test_a_source_that_cannot_seek_is_not_decoded_again_for_each_picture():
    source = Unseekable("made up", "none")
    wanted = [each.without_pixels() for each in source.frames(None)][::50]
    source.decoded = 0
    levels = [each.pixels()[0, 0, 0] for each in with_pictures(wanted, source)]
    assert levels == [each.frame % 256 for each in wanted]
    assert source.decoded < 1100
