"""Joins a recording's sightings with the doctor's verdicts, for reports and a batch's tables."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, NamedTuple

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import replacing
from avpdn_stream.core.records import iso
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.core.tables import write_table
from avpdn_stream.results.procedure import Outcome, Procedure, read_procedure
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import SUMMARY, Recording
from avpdn_stream.results.verdicts import (
    Judgement,
    Review,
    State,
    Verdict,
    review_of,
    still_sightings,
)

SIGHTINGS = "sightings.csv"


class Finding(NamedTuple):
    """A sighting, or a polyp that only the doctor has marked. It is a card and a table's row."""

    number: int
    start_s: float | None  # Stills have no times.
    end_s: float | None
    best_s: float | None
    start_frame: int
    end_frame: int
    best_frame: int
    image: str | None  # This is the name of a still.
    x1: float
    y1: float
    x2: float
    y2: float
    label: str
    score: float | None  # The model did not find a `missed` polyp, so it has no score or track.
    track_id: int | None
    verdict: State | Literal["missed"]
    polyp: int | None
    reviewer: str
    note: str
    wall_time: str | None = None

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x1, self.y1, self.x2, self.y2


class Figures(NamedTuple):
    """The columns of `summary.csv` that come from the records and the verdicts."""

    duration_s: float | None = None
    inside_s: float | None = None
    best_score: float | None = None
    attention: str = ""
    outcome: Outcome = "not examined"
    confirmed_polyps: int | None = None  # It stays None until a sighting has been judged.
    withdrawal_s: float | None = None


@dataclass(frozen=True)
class Findings:
    """All that the tables say about one recording. It is small, and can be sent to a process."""

    figures: Figures
    items: list[Finding] = field(default_factory=list)
    caecum_s: float | None = None
    reviewers: list[str] = field(default_factory=list)

    @property
    def sightings(self) -> int:
        return sum(each.verdict != "missed" for each in self.items)

    @property
    def unjudged(self) -> int:
        return sum(each.verdict == "unjudged" for each in self.items)


def findings_of(stored: StoredResults, procedure: Procedure) -> Findings:
    sightings = still_sightings(procedure.boxed_stills) or procedure.sightings
    try:
        review, trouble = review_of(stored, procedure.feed, sightings), ""
    except (AvpdnError, OSError):
        review, trouble = Review(), "the verdicts cannot be read"
    images = {each.frame: each.file for each in procedure.boxed_stills}
    items = []
    for number, each in enumerate(sightings, 1):
        item = _of_sighting(number, each, review.judgement(each))
        if procedure.stills:
            image = images[each.best_frame]
            item = item._replace(start_s=None, end_s=None, best_s=None, track_id=None, image=image)
        items.append(item)
    shown = {verdict.id for each in sightings for verdict in review.judgement(each).verdicts}
    for verdict in review.verdicts:
        if (polyp := review.polyp_of(verdict)) and verdict.id not in shown and verdict.xyxy:
            items.append(_of_verdict(len(items) + 1, verdict, polyp))
    unjudged = sum(each.verdict == "unjudged" for each in items)
    reviewed = review.confirmed_polyps or unjudged < len(sightings)
    figures = Figures(
        duration_s=_rounded(procedure.duration_s),
        inside_s=_rounded(procedure.inside_s),
        best_score=max(
            filter(None, [procedure.best_score, *(each.score for each in items)]), default=None
        ),
        attention="; ".join(filter(None, [procedure.attention_with(unjudged), trouble])),
        outcome=procedure.outcome,
        confirmed_polyps=review.confirmed_polyps if reviewed else None,
        withdrawal_s=_rounded(review.withdrawal_s(procedure.last_inside_s)),
    )
    return Findings(figures, items, review.caecum_s, review.reviewers)


def _of_sighting(number: int, sighting: Sighting, judged: Judgement) -> Finding:
    x1, y1, x2, y2 = sighting.box.xyxy
    return Finding(
        number=number,
        start_s=sighting.start_s,
        end_s=sighting.end_s,
        best_s=sighting.best_s,
        start_frame=sighting.start_frame,
        end_frame=sighting.end_frame,
        best_frame=sighting.best_frame,
        image=None,
        x1=x1,
        y1=y1,
        x2=x2,
        y2=y2,
        label=sighting.box.label,
        score=sighting.box.score,
        track_id=sighting.track_id,
        verdict=judged.state,
        polyp=judged.polyp,
        reviewer=judged.reviewer,
        note=judged.note,
        wall_time=iso(sighting.start_wall_time) if sighting.start_wall_time else None,
    )


def _of_verdict(number: int, verdict: Verdict, polyp: int) -> Finding:
    """The doctor marked this polyp by hand, or accepted it in the results of an earlier run."""
    assert verdict.xyxy
    x1, y1, x2, y2 = verdict.xyxy
    return Finding(
        number=number,
        start_s=verdict.time_s if verdict.start_s is None else verdict.start_s,
        end_s=verdict.time_s if verdict.end_s is None else verdict.end_s,
        best_s=verdict.time_s,
        start_frame=verdict.track[0][0],
        end_frame=verdict.track[-1][0],
        best_frame=verdict.frame,
        image=verdict.file,
        x1=x1,
        y1=y1,
        x2=x2,
        y2=y2,
        label=verdict.label,
        score=None,
        track_id=None,
        verdict="missed",
        polyp=polyp,
        reviewer=verdict.reviewer,
        note=verdict.note,
    )


def _rounded(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 2)


class Examined(NamedTuple):
    findings: Findings
    stored: StoredResults | None = None
    procedure: Procedure | None = None


def examine(recording: Recording) -> Examined:
    """Results that cannot be read count as not examined, so that they stop no other recording."""
    if recording.results:
        try:
            stored = StoredResults(recording.results, quiet=True)
            procedure = read_procedure(stored, recording.feed)
            return Examined(findings_of(stored, procedure), stored, procedure)
        except (AvpdnError, OSError) as error:
            cause = str(error).replace(str(recording.results), recording.results.name)
            recording = replace(recording, status="unreadable", cause=cause)
    return Examined(Findings(Figures(attention=recording.flag)))


def write_tables(folder: Path, recordings: Iterable[tuple[Mapping[str, object], Findings]]) -> None:
    """Each recording comes with its other cells of `summary.csv`, which are kept as they are."""
    listed = list(recordings)
    rows = [{**cells, **findings.figures._asdict()} for cells, findings in listed]
    header = list(dict.fromkeys(name for row in rows for name in row))
    every = ((cells["file"], *item) for cells, findings in listed for item in findings.items)
    with replacing(folder / SIGHTINGS) as sightings, replacing(folder / SUMMARY) as summary:
        write_table(summary, header, ([row.get(name) for name in header] for row in rows))
        write_table(sightings, ("file", *Finding._fields), every)
