import pytest

from avpdn_stream import Box, Result
from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.sightings import Sightings
from avpdn_stream.stream.stages.tracking import SightingReporter, Tracker
from tests.clips import write_clip
from tests.command import records
from tests.marker import marker_box, marker_pipeline, screen


def box(x, y=500, score=0.9, size=60):
    return Box((x, y, x + size, y + size), score, "polyp")


def track(frames, rate=25, hold_s=1.0):
    """`frames` holds each frame's boxes, or None for a dropped frame."""
    tracker, marked = Tracker(alert_threshold=0.5, confirm_s=0.2, hold_s=hold_s), []
    ended = []
    reporter = SightingReporter(Sightings(), ended.append)
    size = {"width": 1000, "height": 1000, "roi": Rect(0, 0, 1000, 1000)}
    for index, boxes in enumerate(frames):
        if boxes is not None:
            result = Result(feed="a", frame=index, time_s=index / rate, boxes=boxes, **size)
            marked.append(reporter(tracker(result)).boxes)
            assert [(b.xyxy, b.score) for b in marked[-1]] == [(b.xyxy, b.score) for b in boxes]
    reporter.flush()
    return marked, ended


SEEN = [[box(100)]] * 10


@pytest.mark.parametrize(
    ("frames", "sightings"),
    [
        pytest.param([[]] * 50, 0, id="nothing"),
        pytest.param([[box(100)]] * 4 + [[]] * 30, 0, id="a flash"),
        pytest.param(([[box(100)]] + [[]] * 5) * 20, 0, id="flashes in one place"),
        pytest.param([[box(100, score=0.4)]] * 50, 0, id="only weak boxes"),
        pytest.param(([[box(100)]] + [[box(100, score=0.3)]] * 49) * 9, 0, id="flashes on weak"),
        pytest.param(SEEN + [None] * 100 + SEEN, 2, id="an outage"),
        pytest.param(SEEN, 1, id="one polyp"),
        pytest.param(([[box(100)]] * 3 + [[]]) * 5, 1, id="missed now and then"),
        pytest.param([[box(100 + 90 * i)] for i in range(10)], 1, id="boxes that never overlap"),
        pytest.param(SEEN + [[]] * 20 + SEEN, 1, id="hidden within the hold"),
        pytest.param(SEEN + [[]] * 30 + SEEN, 2, id="hidden for longer"),
        pytest.param(SEEN + [[box(100, score=0.3)]] * 60 + SEEN, 1, id="weak for longer"),
        pytest.param([[box(100, size=90), box(110, 510, 0.8)]] * 10, 1, id="two queries on one"),
        pytest.param([[box(100), box(700, score=0.8)]] * 10, 2, id="two polyps"),
    ],
)
def test_number_of_sightings(frames, sightings):
    assert len(track(frames)[1]) == sightings


@pytest.mark.parametrize(("rate", "every"), [(5, 1), (25, 1), (60, 1), (50, 5)])
def test_confirmation_is_in_seconds(rate, every):
    frames = [[box(100)] if index % every == 0 else None for index in range(rate)]
    (sighting,) = track(frames, rate)[1]
    assert sighting.confirmed_s == pytest.approx(0.2)


@pytest.mark.parametrize(("rate", "hold_s"), [(25, 0), (0.5, 1)])
def test_a_hold_shorter_than_a_frame_still_confirms(rate, hold_s):
    assert len(track(SEEN, rate, hold_s)[1]) == 1


def test_two_polyps_keep_their_numbers_when_their_scores_swap():
    marked, _ = track([[box(100), box(300, score=0.8)], [box(330), box(130, score=0.8)]])
    assert [[each.track_id for each in boxes] for boxes in marked] == [[1, 2], [2, 1]]


def test_events_file_and_its_independence_of_the_threshold(tmp_path):
    pictures = [screen(index, marked=5 <= index < 20 or index >= 50) for index in range(60)]
    clip = write_clip(tmp_path / "a.mp4", pictures=pictures)
    marker_pipeline(f"room={clip}", events=tmp_path / "low.jsonl").run()
    assert not any(
        r.boxes
        for r in marker_pipeline(f"room={clip}", events=tmp_path / "high.jsonl", threshold=0.99)
    )
    first, second = records(tmp_path / "low.jsonl")
    assert [first, second] == records(tmp_path / "high.jsonl")
    wanted = {
        "feed": "room",
        "track_id": 1,
        "start_s": 0.2,
        "end_s": 0.76,
        "best_frame": 5,
        "score": 0.9,
    }
    assert wanted.items() <= first.items()
    assert first["xyxy"] == pytest.approx(marker_box(5), abs=2.5)
    assert (second["start_frame"], second["end_frame"]) == (50, 59)


def test_no_polyp_gives_an_empty_events_file(tmp_path):
    clip = write_clip(tmp_path / "a.mp4", pictures=[screen(0, marked=False)] * 3)
    assert marker_pipeline(clip, events=tmp_path / "events.jsonl").run() == "complete"
    assert records(tmp_path / "events.jsonl") == []
