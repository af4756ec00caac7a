"""Turns a recording's boxes and a doctor's verdicts into labels, and says which frames lack one."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.records import Result
from avpdn_stream.results.procedure import read_procedure
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.verdicts import Verdict, review_of, still_sightings

# A polyp may be in view for this long before its first box and after its last.
NEAR_SIGHTING_S, NEAR_MISSED_S = 2.0, 10.0
STILL_THERE_S = 3.0  # This near its mark, a missed polyp is likely to be beside any other polyp.

type Origin = Literal["model-labelled", "reviewed"]


class Label(NamedTuple):
    """A box. Merged sightings share a track id, and a box that is in no sighting has none."""

    box: Box
    # `drawn` is a box that comes from a verdict and not from this run, so it has no score.
    verdict: Literal["unjudged", "accepted", "rejected", "drawn"] = "unjudged"

    @property
    def origin(self) -> Origin:
        return "model-labelled" if self.verdict == "unjudged" else "reviewed"

    @property
    def score(self) -> float | None:
        return None if self.verdict == "drawn" else self.box.score


@dataclass(frozen=True)
class Labelled:
    result: Result
    labels: list[Label]
    rejected: list[Label] = field(default_factory=list)
    lacks_confirmed: bool = False  # A polyp that a doctor confirmed may be in view with no box.
    doubtful: bool = False  # Any polyp may be in view with no box, or a box may be false.

    @property
    def origin(self) -> Origin:
        judged = {label.origin for label in self.labels or self.rejected}
        return "reviewed" if judged == {"reviewed"} else "model-labelled"


@dataclass(frozen=True)
class _InView:
    """The time for which one polyp is known to be in view. For stills, it is a frame's number."""

    track_id: int
    start: float
    end: float
    confirmed: bool
    missed: bool = False


class Labelling:
    """The labels of one feed of stored results."""

    def __init__(self, stored: StoredResults, feed: str, threshold: float | None) -> None:
        self.stored, self.feed, self.threshold = stored, feed, threshold or 0.0
        self.procedure = procedure = read_procedure(stored, feed)
        self.stills = procedure.stills
        self._strong = stored.run.settings.alert_threshold if stored.run else 0.0
        sightings = still_sightings(procedure.boxed_stills) if self.stills else procedure.sightings
        self.review = review = review_of(stored, feed, sightings)
        self._judged: dict[object, Label] = {}  # It gives each sighting's verdict and track id.
        self._drawn: dict[int, list[Label]] = defaultdict(list)  # These are by frame.
        self._in_view: list[_InView] = []
        track_of: dict[int, int] = {}  # This is by the polyp's number.
        for each in sightings:
            judged, key = review.judgement(each), self._key(each.best_frame, each.box)
            track = track_of.setdefault(judged.polyp, each.track_id) if judged.polyp else None
            box = replace(each.box, track_id=track or each.track_id)
            self._judged[key] = Label(box, "accepted" if judged.state == "merged" else judged.state)
            if judged.state != "rejected":
                start, end = (each.best_frame,) * 2 if self.stills else (each.start_s, each.end_s)
                self._in_view.append(_InView(track or each.track_id, start, end, judged.is_polyp))
        spare = max((each.track_id for each in sightings), default=0) + 1
        not_in_this_run = {each.id for each in review.missed + review.unmatched}
        for number, verdict in enumerate(review.verdicts, spare):
            polyp = review.polyp_of(verdict)
            track = track_of.setdefault(polyp, number) if polyp else number
            if polyp:
                missed = verdict.kind == "missed"
                self._in_view.append(_InView(track, *self._span(verdict), True, missed))
            if verdict.id in not_in_this_run and (polyp or verdict.kind == "rejected"):
                for frame, x1, y1, x2, y2 in verdict.track:
                    box = Box((x1, y1, x2, y2), 1.0, verdict.label, track, True)
                    self._drawn[frame].append(Label(box, "drawn" if polyp else "rejected"))
        # A polyp whose sightings were merged may well be in view between them.
        self._whole: dict[int, _InView] = {}
        for view in sorted(self._in_view, key=lambda each: each.start):
            first = self._whole.setdefault(view.track_id, view)
            self._whole[view.track_id] = replace(first, end=max(first.end, view.end))

    def _key(self, frame: int, box: Box) -> object:
        return (frame, box.xyxy) if self.stills else box.track_id

    def _span(self, verdict: Verdict) -> tuple[float, float]:
        if verdict.time_s is None:
            return verdict.frame, verdict.frame
        times = [t for t in (verdict.start_s, verdict.time_s, verdict.end_s) if t is not None]
        return min(times), max(times)

    def verdict_on(self, result: Result, box: Box) -> str | None:
        """It is None for a box that is in no sighting."""
        judged = self._judged.get(self._key(result.frame, box))
        return judged and judged.verdict

    def __iter__(self) -> Iterator[Labelled]:
        return (self._label(result) for result in self.stored if result.feed == self.feed)

    def _label(self, result: Result) -> Labelled:
        found = list(self._drawn.get(result.frame, ()))
        drawn = {label.box.track_id for label in found}
        for box in result.boxes:
            judged = self._judged.get(self._key(result.frame, box))
            track = judged.box.track_id if judged else None
            if track not in drawn:
                found.append(
                    Label(replace(box, track_id=track), judged.verdict if judged else "unjudged")
                )
        rejected = [label for label in found if label.verdict == "rejected"]
        labels = [e for e in found if e.verdict != "rejected" and e.box.score >= self.threshold]
        unboxed = self._unboxed(result, {label.box.track_id for label in labels} - {None})
        stray = any(box.track_id is None and box.score >= self._strong for box, _ in found)
        lacks_confirmed = any(view.confirmed for view in unboxed)
        return Labelled(result, labels, rejected, lacks_confirmed, stray or bool(unboxed))

    def _unboxed(self, result: Result, boxed: set[int | None]) -> list[_InView]:
        """The polyps that may be in view with no box. A frame with no box gets wider margins."""
        if result.scene in ("outside", "blank"):
            return []
        near_s, near_missed_s = (0.0, STILL_THERE_S) if boxed else (NEAR_SIGHTING_S, NEAR_MISSED_S)
        now = result.frame if result.time_s is None else result.time_s
        return [
            view
            for view in (self._in_view if boxed else [*self._in_view, *self._whole.values()])
            if view.track_id not in boxed
            and max(view.start - now, now - view.end)
            <= (0 if self.stills else near_missed_s if view.missed else near_s)
        ]

    def far_from_polyps(self, time_s: float) -> bool:
        """Whether a frame that nobody has judged may be taken as polyp-free.

        A doctor marks a missed polyp on one frame, so it may be on any other of that recording.
        """
        return not any(
            view.missed or view.start - NEAR_MISSED_S <= time_s <= view.end + NEAR_MISSED_S
            for view in self._in_view
        )


def one_box_a_track(labels: list[Label]) -> list[Label]:
    """Keeps each track's first label, which is its best, and none that is in no sighting."""
    first = {label.box.track_id: label for label in reversed(labels)}
    return [label for track, label in reversed(first.items()) if track is not None]
