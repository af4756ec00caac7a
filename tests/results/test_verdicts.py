"""Verdicts: what each action saves, and how they carry over to another run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from PIL import Image

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.results.procedure import read_procedure
from avpdn_stream.results.review.judging import Action, Judging
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.verdicts import VerdictsFile, review_of, still_sightings, verdicts_file_of
from tests.clips import write_clip
from tests.marker import marker_pipeline, screen

LEFT, RIGHT = (100.0, 20.0, 140.0, 60.0), (220.0, 100.0, 260.0, 140.0)
THREE = {1: (0, 9, LEFT), 2: (15, 24, RIGHT), 3: (28, 36, LEFT)}


def run_with_tracks(source, out, tracks, **options):
    """Each track is an id with its first frame, its last frame and its box."""

    def plant(result):
        boxes = [
            Box(xyxy, 0.9, "polyp", track_id, True)
            for track_id, (first, last, xyxy) in tracks.items()
            if first <= result.frame <= last
        ]
        return replace(result, boxes=boxes, ended_tracks=(), scene="inside")

    marker_pipeline(source, out=out, overwrite=True, stages=[plant], **options).run()
    return out


def act(results, action, track=None, *, into=None, reviewer="Dr Test", **more):
    judging = Judging(results, "0")
    if track:
        more["item"] = f"sighting-{track}"
    if into:
        more["polyp"] = judging.state(VerdictsFile.beside(results))["polyps"][into - 1]
    return judging.apply(Action(action=action, reviewer=reviewer, **more))


def read(results):
    """Returns the review as reports read it, and each sighting's state and polyp."""
    stored = StoredResults(results)
    procedure = read_procedure(stored, "0")
    sightings = procedure.sightings or still_sightings(procedure.boxed_stills)
    review = review_of(stored, "0", sightings)
    return review, [(each.state, each.polyp) for each in map(review.judgement, sightings)]


ACCEPTED, MERGED, SECOND = ("accepted", 1), ("merged", 1), ("accepted", 2)
REJECTED, UNJUDGED = ("rejected", None), ("unjudged", None)


@pytest.fixture(scope="module")
def unreviewed(clip, tmp_path_factory):
    return run_with_tracks(clip, tmp_path_factory.mktemp("run") / "boxes.jsonl", THREE)


@pytest.fixture
def results(unreviewed, tmp_path):
    return shutil.copytree(unreviewed.parent, tmp_path / "results") / unreviewed.name


def test_merging_counts_a_polyp_once_whatever_becomes_of_its_first_sighting(results):
    assert read(results)[1] == [UNJUDGED] * 3
    for action, track, into, states in (
        ("accept", 1, None, [ACCEPTED, UNJUDGED, UNJUDGED]),
        ("accept", 2, None, [ACCEPTED, SECOND, UNJUDGED]),
        ("merge", 3, 2, [ACCEPTED, SECOND, ("merged", 2)]),
        ("merge", 2, 1, [ACCEPTED, MERGED, MERGED]),
        ("reject", 1, None, [REJECTED, ACCEPTED, MERGED]),
        ("accept", 3, None, [REJECTED, ACCEPTED, SECOND]),
        ("clear", 2, None, [REJECTED, UNJUDGED, ACCEPTED]),
    ):
        act(results, action, track, into=into)
        review, found = read(results)
        assert found == states, action
        assert review.confirmed_polyps == sum(state == "accepted" for state, _ in states)
        assert not review.unmatched


def test_a_note_outlives_decisions_and_undo_restores_the_earlier_reviewer(results):
    act(results, "note", 1, note="6 mm, sessile")
    act(results, "accept", 1)
    change = act(results, "reject", 1, reviewer="Dr Other")["change"]
    act(results, "undo", **change)
    (verdict,) = read(results)[0].verdicts
    assert (verdict.kind, verdict.reviewer) == ("accepted", "Dr Test")
    assert verdict.note == "6 mm, sessile"
    with pytest.raises(UsageError, match="changed since"):
        act(results, "undo", **change)


def shifted(xyxy):
    return tuple(side + 3 for side in xyxy)


@pytest.mark.parametrize(
    ("tracks", "states", "unmatched"),
    [
        ({}, [], 3),
        (THREE, [ACCEPTED, REJECTED, SECOND], 0),
        (
            {7: (2, 12, shifted(LEFT)), 1: (16, 24, shifted(RIGHT)), 2: (26, 33, shifted(LEFT))},
            [ACCEPTED, REJECTED, SECOND],
            0,
        ),
        ({1: (0, 9, RIGHT), 2: (15, 24, LEFT)}, [UNJUDGED, UNJUDGED], 3),  # They are elsewhere.
        ({1: (0, 3, LEFT), 2: (6, 9, LEFT)}, [ACCEPTED, MERGED], 2),  # One is split.
        ({1: (0, 36, LEFT)}, [ACCEPTED], 1),  # Two are joined.
        ({1: (15, 36, RIGHT)}, [UNJUDGED], 3),  # The doctor rejected only a part of this.
    ],
)
def test_a_rerun_loses_no_verdict(clip, results, tracks, states, unmatched):
    for track, action in enumerate(("accept", "reject", "accept"), 1):
        act(results, action, track)
    review, found = read(run_with_tracks(clip, results, tracks))
    assert (found, len(review.unmatched), review.confirmed_polyps) == (states, unmatched, 2)
    items = Judging(results, "0").state(VerdictsFile.beside(results))["items"]
    assert sum(item["kind"] == "earlier" for item in items) == unmatched


def test_after_a_rerun_each_part_of_a_split_sighting_is_judged_alone(clip, results):
    act(results, "accept", 1)
    run_with_tracks(clip, results, {1: (0, 3, LEFT), 2: (6, 9, LEFT)})
    act(results, "reject", 1)
    assert read(results)[1] == [REJECTED, ACCEPTED]
    act(results, "reject", 2)
    assert read(results)[0].confirmed_polyps == 0


def test_a_verdict_does_not_spread_to_an_overlapping_sighting(clip, results):
    run_with_tracks(clip, results, {1: (0, 9, LEFT), 2: (0, 9, shifted(LEFT))})
    state = act(results, "reject", 1)
    assert [item["state"] for item in state["items"]] == ["rejected", "unjudged"]


def test_a_missed_polyp_counts_once_when_a_rerun_finds_it(clip, results):
    act(results, "missed", index=12, xyxy=RIGHT)
    review, states = read(results)
    assert (review.confirmed_polyps, states) == (1, [UNJUDGED] * 3)
    assert [(m.frame, m.time_s, m.xyxy) for m in review.missed] == [(12, 0.48, RIGHT)]
    review, states = read(run_with_tracks(clip, results, {1: (8, 20, shifted(RIGHT))}))
    assert (review.confirmed_polyps, states) == (1, [ACCEPTED])
    with pytest.raises(UsageError, match="on the picture"):
        act(results, "missed", index=12, xyxy=(400, 0, 500, 10))


def test_a_sighting_can_be_merged_with_a_missed_polyp_and_set_apart_again(results):
    act(results, "missed", index=12, xyxy=RIGHT)
    assert len(act(results, "merge", 3, into=1)["polyps"]) == 1
    assert len(act(results, "accept", 3)["polyps"]) == 2


def test_withdrawal_time(clip, results):
    assert act(results, "caecum", index=20)["withdrawal_s"] == pytest.approx(17 / 25)
    assert act(results, "caecum", index=10)["withdrawal_s"] == pytest.approx(27 / 25)
    assert act(results, "exit", index=30)["withdrawal_s"] == pytest.approx(20 / 25)
    assert act(results, "exit", index=5)["withdrawal_s"] is None
    run_with_tracks(clip, results, THREE, end=1.0)
    assert act(results, "exit")["withdrawal_s"] is None  # The run stopped before the procedure.


def test_verdicts_follow_their_recording_and_no_other(clip, results, tmp_path):
    act(results, "accept", 1)
    run_with_tracks(write_clip(tmp_path / "other.mp4", count=12), results, THREE)
    assert not read(results)[0].verdicts
    assert act(results, "reject", 1)["set_aside"] == 1
    run_with_tracks(shutil.copy(clip, tmp_path / "renamed.mp4"), results, THREE)
    assert read(results)[1] == [ACCEPTED, UNJUDGED, UNJUDGED]


def test_a_verdict_on_a_still_follows_its_image(tmp_path):
    folder, results = tmp_path / "stills", tmp_path / "boxes.jsonl"
    folder.mkdir()

    def rerun(**images):
        for name, pixels in images.items():
            Image.fromarray(pixels).save(folder / f"{name}.png")
        marker_pipeline(folder, out=results, overwrite=True).run()
        return read(results)[1]

    rerun(b=screen(0), c=screen(0))
    act(results, "accept", 1)
    assert rerun(a=screen(0)) == [UNJUDGED, ACCEPTED, UNJUDGED]
    assert rerun(b=screen(1)) == [UNJUDGED] * 3


def test_a_lone_image_is_known_by_its_content(tmp_path):
    image, results = tmp_path / "a.png", tmp_path / "boxes.jsonl"
    for index in range(2):
        Image.fromarray(screen(index)).save(image)
        marker_pipeline(image, out=results, overwrite=True).run()
        assert read(results)[0].confirmed_polyps == 0
        assert len(act(results, "accept", 1)["polyps"]) == 1


def test_reviewers_at_work_together_lose_nothing(results):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda index: act(results, "missed", index=index, xyxy=RIGHT), range(12)))
    assert read(results)[0].confirmed_polyps == 12


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", "not a readable verdicts file"), (json.dumps({"format_version": 2}), "newer")],
)
def test_a_file_that_cannot_be_read_is_never_replaced(results, text, cause):
    verdicts_file_of(results).write_text(text)
    with pytest.raises(AvpdnError, match=cause):
        act(results, "accept", 1)
    assert results.with_name("boxes.verdicts.json").read_text() == text
