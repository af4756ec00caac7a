"""What stored results say about a procedure, and the list of a study's recordings."""

import os
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from avpdn_stream.core.errors import UsageError
from avpdn_stream.results.procedure import read_procedure
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import open_study
from tests.command import records
from tests.marker import marker_pipeline
from tests.results.studies import frames, write_results

CUT = ["near frame 100 (9.90 s): the file is cut short"]


def procedure_of(path):
    return read_procedure(StoredResults(path), "0")


def spans(procedure):
    return [(each.kind[0], round(each.length_s, 1)) for each in procedure.stretches]


@pytest.mark.parametrize(
    ("parts", "wanted"),
    [
        ([], []),
        ([("i", 0.3)], [("i", 0.3)]),
        ([("o", 3), ("i", 9), ("b", 2)], [("o", 3), ("i", 9), ("b", 2)]),
        ([("i", 9), ("o", 2), ("b", 2), ("i", 9)], [("i", 22)]),  # This is a red-out.
        ([("i", 9), ("o", 8), ("i", 9)], [("i", 9), ("o", 8), ("i", 9)]),
        ([("o", 4), ("i", 0.2)] * 3 + [("o", 2), ("i", 9)], [("o", 14.6), ("i", 9)]),
        ([("i", 0.6), ("o", 0.1)] * 9 + [("o", 5)], [("i", 6.2), ("o", 5.1)]),
        ([("-", 2), ("i", 3), ("-", 0.2), ("i", 3)], [("n", 2), ("i", 3), ("n", 0.2), ("i", 3)]),
    ],
)
def test_the_scene_is_smoothed_over_time(tmp_path, parts, wanted):
    assert spans(procedure_of(write_results(tmp_path / "a.jsonl", frames(*parts)))) == wanted


def test_a_brief_look_inside_stays_if_it_holds_a_sighting(tmp_path):
    results = frames(("o", 5), ("i", 0.5), ("o", 5), sightings=[(5, 5.4)])
    procedure = procedure_of(write_results(tmp_path / "a.jsonl", results))
    assert spans(procedure) == [("o", 5), ("i", 0.5), ("o", 5)]
    assert (procedure.outcome, procedure.best_score) == ("found", 0.8)
    assert procedure.attention.startswith("1 sighting to review; only")


@pytest.mark.parametrize(
    ("parts", "options", "outcome", "reason"),
    [
        ([], {}, "not examined", "no frame was examined"),
        ([("i", 10)], {}, "nothing found", ""),
        ([("i", 10)], {"end": 60}, "nothing found", ""),
        ([("b", 10)], {}, "never saw a colon", "never saw a colon"),
        ([("?", 10)], {}, "scene unknown", "do not say whether a colon"),
        ([("i", 10)], {"end": 10}, "partly examined", "nothing examined after 10 s"),
        ([("-", 5), ("i", 5)], {"start": 5}, "partly examined", "5 s not examined"),
        ([("i", 10)], {"damage": CUT}, "partly examined", "nothing examined after 10 s"),
        ([("b", 10)], {"damage": CUT}, "partly examined", "no colon in the examined part"),
        ([("i", 10)], {"status": "interrupted"}, "partly examined", "was interrupted"),
        ([("i", 5), ("b", 30), ("i", 5)], {}, "nothing found", "no picture for 30 s"),
    ],
)
def test_outcomes_differ(tmp_path, parts, options, outcome, reason):
    procedure = procedure_of(write_results(tmp_path / "a.jsonl", frames(*parts), **options))
    assert procedure.outcome == outcome
    assert reason in procedure.attention and bool(reason) == bool(procedure.attention)
    assert (procedure.inside_s is None) == (outcome in ("not examined", "scene unknown"))


@pytest.mark.parametrize(
    ("parts", "damage", "wanted"),
    [
        ([("o", 2), ("i", 8)], [], 10),
        ([("o", 2), ("i", 8)], CUT, None),
        ([("i", 7), ("o", 3)], CUT, 7),
        ([("i", 3), ("-", 4), ("o", 3)], [], None),
        ([("?", 10)], [], None),
    ],
)
def test_the_withdrawal_ends_only_where_that_was_seen(tmp_path, parts, damage, wanted):
    procedure = procedure_of(write_results(tmp_path / "a.jsonl", frames(*parts), damage=damage))
    assert procedure.last_inside_s == pytest.approx(wanted)


def test_a_live_feed_has_outages_but_dropped_frames_are_none(tmp_path):
    results = frames(("-", 60), ("i", 3), ("-", 0.3), ("i", 3), ("-", 5), ("i", 3))
    live = [replace(each, wall_time=datetime.now(UTC)) for each in results]
    procedure = procedure_of(write_results(tmp_path / "a.jsonl", live))
    assert spans(procedure) == [("i", 6.3), ("n", 5), ("i", 3)]
    assert procedure.duration_s == pytest.approx(14.3)


@pytest.mark.parametrize("threshold", [None, 0.2, 0.7, 0.95])
def test_sightings_are_those_of_the_events_file(clip, tmp_path, threshold):
    def fade(result):
        score = 0.9 if 10 <= result.frame < 20 else 0.6 if result.frame < 30 else 0.3
        result.boxes = [replace(box, score=score) for box in result.boxes]
        return result

    out, events = tmp_path / "a.jsonl", tmp_path / "e.jsonl"
    alert = threshold and 0.5
    options = {"threshold": threshold, "alert_threshold": alert, "before_tracking": [fade]}
    marker_pipeline(clip, out=out, events=events, **options).run()
    procedure = procedure_of(out)
    assert [each.record() for each in procedure.sightings] == records(events) != []
    assert "shortened" not in procedure.attention
    events.unlink()
    assert ("shortened" in procedure_of(out).attention) == (threshold in (0.7, 0.95))


def test_a_study_flags_results_that_are_missing_or_cut_short(tmp_path):
    names = ["a/whole é.mp4", "cut.mp4", "gone.mp4", "broken.mp4", "=other.mp4"]
    for name in names:
        write_results(tmp_path / f"{name}.jsonl", frames(("i", 3)))
    os.truncate(tmp_path / "cut.mp4.jsonl", 500)
    (tmp_path / "gone.mp4.jsonl").unlink()
    (tmp_path / "broken.mp4.run.json").write_text("{")
    # It has the first version's columns, as a spreadsheet in Europe saves them.
    rows = [f"{name};complete;;30;0;1,5" for name in names[:4]] + ["'=other.mp4;conflict;why;;;"]
    lines = ["file;status;cause;frames;sightings;frames_per_s", *rows, ";;;;;"]
    (tmp_path / "summary.csv").write_text("\r\n".join(lines), encoding="utf-8-sig")
    found = open_study(tmp_path).recordings
    assert [each.name for each in found] == names
    statuses = ["complete", "cut short", "missing", "unreadable", "conflict"]
    assert [each.status for each in found] == statuses
    assert [bool(each.results) for each in found] == [True, True, False, False, False]
    assert [bool(each.flag) for each in found] == [False, True, True, True, True]
    assert procedure_of(found[1].results).outcome == "partly examined"


def test_a_file_of_two_feeds_is_two_recordings(clip, tmp_path):
    marker_pipeline(f"left={clip}", f"right={clip}", out=(out := tmp_path / "a.jsonl")).run()
    assert [each.feed for each in open_study(out).recordings] == ["left", "right"]
    assert read_procedure(StoredResults(out), "right").frames == 37
    with pytest.raises(UsageError, match="no feed middle, only left, right"):
        read_procedure(StoredResults(out), "middle")
    with pytest.raises(UsageError, match=r"has no summary\.csv"):
        open_study(tmp_path)
