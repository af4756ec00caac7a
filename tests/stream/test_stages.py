"""The stages in their order, with an engine that gives scripted outputs."""

from dataclasses import replace

import numpy as np
import pytest

from avpdn_stream import AvpdnError, Pipeline, Settings
from avpdn_stream.core.installation import DEFAULT_WEIGHTS
from avpdn_stream.core.sightings import Sightings
from avpdn_stream.engine.base import Outputs
from tests.command import run_file
from tests.marker import MarkerEngine, marker_detector, marker_pipeline, screen

INSIDE, OUTSIDE, BLANK, UNSURE = (1, 0, 0), (0, 1, 0), (0, 0, 1), (0.2, 0.8, 0)


class Scripted(MarkerEngine):
    """Gives one box in one place, with the next score and the next scene of its scripts."""

    def __init__(self, scores=(0.9,) * 37, scenes=(INSIDE,) * 37):
        super().__init__(batch_size=1, lanes=1)
        self.script = zip(scores, scenes, strict=True)

    def __call__(self, pictures):
        score, scene = next(self.script)
        return Outputs(np.float32([[[0.4, 0.4, 0.6, 0.6, score]]]), np.float32([scene]))


def run(clip, engine, **options):
    sightings = []
    options = {"alert_threshold": 0.5, "on_sighting": sightings.append} | options
    return list(marker_pipeline(clip, engine=engine, **options)), sightings


def test_only_frames_from_inside_have_boxes(clip):
    scenes = [BLANK] * 3 + [OUTSIDE] * 4 + [INSIDE] * 30
    results, (sighting,) = run(clip, Scripted(scenes=scenes))
    assert [r.record()["scene"] for r in results] == ["blank"] * 3 + ["outside"] * 4 + [
        "inside"
    ] * 30
    assert [len(r.boxes) for r in results] == [0] * 7 + [1] * 30
    assert sighting.start_frame == 7


def test_a_doubtful_moment_goes_by_the_frames_before_it(clip):
    scenes = [OUTSIDE] * 5 + [(0.6, 0.4, 0)] + [INSIDE] * 21 + [UNSURE] * 5 + [INSIDE] * 5
    results, _ = run(clip, Scripted(scenes=scenes))
    assert [r.scene for r in results] == ["outside"] * 6 + ["inside"] * 31


def test_no_sighting_lasts_through_the_room(clip):
    scenes = [INSIDE] * 10 + [OUTSIDE] * 15 + [INSIDE] * 12
    _, sightings = run(clip, Scripted(scenes=scenes), hold_s=60)
    assert [(s.start_frame, s.end_frame) for s in sightings] == [(0, 9), (25, 36)]


def test_a_still_is_judged_alone():
    detector = marker_detector(Scripted([0.9] * 2, [INSIDE, UNSURE]))
    first, second = detector.examine_many([screen(0)] * 2)
    assert (first.scene, len(first.boxes), second.scene, second.boxes) == (
        "inside",
        1,
        "outside",
        [],
    )


@pytest.mark.parametrize(("explicit", "frames"), [(False, range(3, 23)), (True, range(3, 13))])
def test_a_confirmed_track_keeps_weak_boxes_only_by_default(explicit, frames, clip, shipped):
    threshold = shipped.info.threshold
    scores = [0.7 * threshold] * 3 + [0.99] * 10 + [0.7 * threshold] * 24
    options = {"threshold": threshold if explicit else None, "alert_threshold": None}
    results, sightings = run(clip, Scripted(scores), hold_s=0.41, **options)
    assert [r.frame for r in results if r.boxes] == list(frames)
    stored = Sightings()
    for result in results:
        stored.add(result)
    assert stored.end() == sightings and sightings[0].end_frame == frames[-1]


def test_a_high_threshold_hides_no_sighting(clip):
    results, sightings = run(clip, Scripted(), threshold=0.95)
    assert len(sightings) == 1 and not any(r.boxes for r in results)


@pytest.mark.parametrize(("hook", "sightings"), [("before_tracking", 0), ("stages", 1)])
def test_a_box_dropped_before_tracking_gives_no_sighting(hook, sightings, clip):
    results, found = run(clip, Scripted(), **{hook: [lambda result: replace(result, boxes=[])]})
    assert len(found) == sightings and not any(r.boxes for r in results)


@pytest.mark.parametrize("wrong", [{"precision": "int8"}, {"engine": "eager"}, {"device": "cuda"}])
def test_settings_that_contradict_the_detector_are_refused(wrong, clip):
    with pytest.raises(AvpdnError, match="but the detector has"):
        Pipeline(clip, settings=Settings(**wrong), detector=marker_detector())


def test_the_run_file_names_the_model_that_ran(clip, tmp_path):
    content = DEFAULT_WEIGHTS.read_bytes()
    (mine := tmp_path / "mine").write_bytes(content.replace(b"research", b"Research", 1))
    detector = marker_detector(settings=Settings(weights=mine, precision="fp32"))
    with pytest.raises(AvpdnError, match="but the detector has"):
        Pipeline(clip, settings=Settings(weights="avpdn-lite"), detector=detector)
    Pipeline(clip, settings=Settings(out=tmp_path / "a.jsonl"), detector=detector).run()
    settings = run_file(tmp_path / "a.jsonl")["settings"]
    assert (settings["weights"], settings["precision"]) == (str(mine), "fp32")
