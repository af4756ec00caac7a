"""One recording while it is open in the page: its items, and the changes to their verdicts.

An item is a row of the page's list. It is a sighting, a missed polyp, or a verdict that matches
no sighting any more. The page names a frame by its `index` among the recording's records.
"""

import uuid
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.files import printable
from avpdn_stream.core.records import Result
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.results.procedure import read_procedure
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.verdicts import (
    Review,
    Verdict,
    VerdictsFile,
    identity,
    image_fingerprint,
    renumbered,
    still_sightings,
    tracks_of,
    verdicts_on,
)

TRACK_STEP_S = 0.1  # A verdict keeps one box of its sighting for about this much time.

type Json = dict[str, Any]


class Action(BaseModel):
    """What the doctor did. `index` and `xyxy` place a mark. `polyp` is the one to merge with."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, str_strip_whitespace=True)

    action: Literal[
        "accept", "reject", "merge", "clear", "note", "missed", "caecum", "exit", "undo"
    ]
    reviewer: str = Field(min_length=1, max_length=100)
    item: str | None = None
    polyp: str | None = None
    note: str = Field("", max_length=10_000)
    index: int | None = Field(None, ge=0)
    xyxy: tuple[float, float, float, float] | None = None
    added: list[str] = []  # To undo a change, the page sends back the ids that it was given.
    withdrawn: list[str] = []


class _Loaded(StoredResults):
    """One feed's records, which are read once and then kept in memory."""

    def __init__(self, path: Path, feed: str) -> None:
        super().__init__(path, quiet=True)
        self.records = [each for each in super().__iter__() if each.feed == feed]

    def __iter__(self) -> Iterator[Result]:
        return iter(self.records)


class Judging:
    def __init__(self, results: Path, feed: str, moved_to: Path | None = None) -> None:
        self.stored, self.feed, self.moved_to = _Loaded(results, feed), feed, moved_to
        self.records, self.procedure = self.stored.records, read_procedure(self.stored, feed)
        sightings = [*self.procedure.sightings, *still_sightings(self.procedure.boxed_stills)]
        self.sightings = {f"sighting-{each.track_id}": each for each in sightings}
        self._tracks = tracks_of([each for each in self.records if each.boxes])
        self._images = [each for each in self.records if each.file]
        for each in sightings:  # A high --threshold may have left no box of it in the records.
            self._tracks.setdefault(each.track_id, [(each.best_frame, *each.box.xyxy)])

    def outline(self) -> Json:
        """What the page shows of the recording, whatever the verdicts are."""
        times_s = self.procedure.times_s
        return {
            "stills": self.procedure.stills,
            "attention": self.procedure.attention_with(0),
            "times": np.round(times_s, 3).tolist(),
            "not_inside": [
                (bisect_left(times_s, each.start_s), bisect_left(times_s, each.end_s) - 1)
                for each in self.procedure.stretches
                if each.kind in ("outside", "blank")
            ],
        }

    def index_of(self, frame: int) -> int:
        """The index of that frame, or of the next one that was examined."""
        index = bisect_left(self.records, frame, key=lambda each: each.frame)
        return min(index, len(self.records) - 1)

    @cached_property
    def boxes(self) -> dict[int, list[tuple[str, float, float, float, float]]]:
        """The item and the corners of each sighting's box, by frame."""
        boxes = defaultdict(list)
        for item, sighting in self.sightings.items():
            for frame, x1, y1, x2, y2 in self._tracks[sighting.track_id]:
                boxes[frame].append((item, x1, y1, x2, y2))
        return dict(boxes)

    def review(self, document: VerdictsFile) -> Review:
        verdicts = renumbered(verdicts_on(self.stored, self.feed, document), self._images)
        return Review(verdicts, self.sightings.values(), self._tracks)

    def state(self, document: VerdictsFile) -> Json:
        """All that the page shows of the verdicts."""
        review = self.review(document)
        items = [self._sighting_item(name, review) for name in self.sightings]
        items += [self._verdict_item(each, review) for each in review.missed + review.unmatched]
        marks = {kind: review.mark(kind) for kind in ("caecum", "exit")}
        standing = sum(not each.withdrawn for each in document.verdicts)
        return {
            "items": sorted(items, key=lambda each: (each["first"] is None, each["first"])),
            "polyps": list(review.polyp_numbers),
            "unjudged": review.count("unjudged"),
            "marks": {
                kind: mark and {"index": self.index_of(mark.frame), "time_s": mark.time_s}
                for kind, mark in marks.items()
            },
            "withdrawal_s": review.withdrawal_s(self.procedure.last_inside_s),
            "set_aside": standing - len(review.verdicts) if len(self.stored.sources) < 2 else 0,
        }

    def _sighting_item(self, name: str, review: Review) -> Json:
        sighting = self.sightings[name]
        judged, best = review.judgement(sighting), self.index_of(sighting.best_frame)
        return {
            "id": name,
            "kind": "sighting",
            "first": self.index_of(sighting.start_frame),
            "last": self.index_of(sighting.end_frame),
            "best": best,
            "xyxy": sighting.box.xyxy,
            "score": sighting.box.score,
            "label": sighting.box.label,
            "file": printable(self.records[best].file or ""),
            "state": judged.state,
            "polyp": judged.polyp,
            "reviewer": judged.reviewer,
            "note": judged.note,
        }

    def _verdict_item(self, verdict: Verdict, review: Review) -> Json:
        track = [(self.index_of(frame), *xyxy) for frame, *xyxy in verdict.track]
        best = self.index_of(verdict.frame)
        shown = best >= 0 and (  # A rerun may have left out that part of the recording.
            self.records[best].frame == verdict.frame
            or abs((self.records[best].time_s or 0) - (verdict.time_s or -1)) < 0.5
        )
        state = "accepted" if verdict.polyp else "unjudged"
        return {
            "id": verdict.id,
            "kind": "missed" if verdict.kind == "missed" else "earlier",
            "first": track[0][0] if shown else None,
            "last": track[-1][0] if shown else None,
            "best": best if shown else None,
            "time_s": verdict.time_s,
            "track": track,
            "xyxy": verdict.xyxy,
            "label": verdict.label,
            "file": printable(verdict.file or ""),
            "state": "rejected" if verdict.kind == "rejected" else state,
            "polyp": review.polyp_of(verdict),
            "reviewer": verdict.reviewer,
            "note": verdict.note,
        }

    def apply(self, action: Action) -> Json:
        """Saves the change, and returns the new state with what the page needs to undo it."""
        with VerdictsFile.editing(self.stored.path) as document:
            by_id = {each.id: each for each in document.verdicts}
            if action.action == "undo":
                added, withdrawn = action.withdrawn, action.added
                expected = dict.fromkeys(added, True) | dict.fromkeys(withdrawn, False)
                if any(i not in by_id or by_id[i].withdrawn != was for i, was in expected.items()):
                    raise UsageError("that verdict has been changed since, so it cannot be undone")
                for each in added:
                    by_id[each].withdrawn = False
            else:
                new, old = self._change(action, self.review(document))
                document.verdicts += new
                added, withdrawn = [each.id for each in new], [each.id for each in old]
            for each in withdrawn:
                by_id[each].withdrawn = True
        return self.state(document) | {"change": {"added": added, "withdrawn": withdrawn}}

    def _change(self, action: Action, review: Review) -> tuple[list[Verdict], list[Verdict]]:
        """The verdicts to add, and those that they replace."""
        if action.action == "missed":
            return [self._missed(action)], []
        if action.action in ("caecum", "exit"):  # Without an index, the mark is removed.
            old = [each for each in review.verdicts if each.kind == action.action]
            if action.index is None:
                return [], old
            return [self._on_frame(self.record(action.index), action.action, action)], old
        return self._judged(action, review)

    def _judged(self, action: Action, review: Review) -> tuple[list[Verdict], list[Verdict]]:
        if sighting := self.sightings.get(action.item or ""):
            judged = review.judgement(sighting)
            old, is_merged = list(judged.verdicts), judged.state == "merged"
            new = self._on_sighting(sighting, action)
        elif old := [each for each in review.missed + review.unmatched if each.id == action.item]:
            new, is_merged = old[0].revised(reviewer=action.reviewer), False
            if action.action == "clear" or (action.action, new.kind) == ("reject", "missed"):
                return [], old
        else:
            raise UsageError("that verdict has been changed since; open the recording again")
        if old:
            new.kind, new.polyp, new.note = old[0].kind, old[0].polyp, old[0].note
        if new.kind == "missed" and sighting:
            new.kind = "accepted"
        before = new.polyp
        same_polyp = [each for each in review.verdicts if before and each.polyp == before]
        is_first = bool(same_polyp) and same_polyp[0] in old and not is_merged
        if action.action == "note":
            new.note, old = action.note, old[:1]
        elif action.action in ("reject", "clear"):
            new.kind, new.polyp = "rejected" if action.action == "reject" else "note", None
        else:
            if action.action == "merge" and action.polyp not in review.polyp_numbers:
                raise UsageError("there is no such polyp to merge with")
            new.kind = "missed" if new.kind == "missed" else "accepted"
            own = before if is_first else uuid.uuid4().hex  # Accepting a merged one sets it apart.
            new.polyp = action.polyp if action.action == "merge" else own
        if sighting:  # A rerun may have split a sighting, and the other parts keep their verdict.
            others = (review.judgement(s) for s in self.sightings.values() if s is not sighting)
            needed = {each.id for judged in others for each in judged.verdicts}
            old = [each for each in old if each.id not in needed and each.kind != "missed"]
        moved = []
        if action.action == "merge" and is_first:  # Its polyp's other sightings go with it.
            moved = [each for each in same_polyp if each not in old]
        return [new, *(each.revised(polyp=new.polyp) for each in moved)], old + moved

    def record(self, index: int | None) -> Result:
        if index is None or index >= len(self.records):
            raise UsageError("the recording has no such frame")
        return self.records[index]

    def _missed(self, action: Action) -> Verdict:
        record = self.record(action.index)
        box = Rect(*map(round, action.xyxy or (0,) * 4)) & Rect(0, 0, record.width, record.height)
        if not box.size:
            raise UsageError("the box of a missed polyp must lie on the picture")
        verdict = self._on_frame(record, "missed", action)
        verdict.polyp, verdict.track = verdict.id, [(record.frame, *box)]
        classes = self.stored.run.weights.classes if self.stored.run else []
        verdict.label = classes[0] if len(classes) == 1 else verdict.label
        return verdict

    def _on_sighting(self, sighting: Sighting, action: Action) -> Verdict:
        verdict = self._on_frame(self.records[self.index_of(sighting.best_frame)], "note", action)
        track, step = self._tracks[sighting.track_id], 1
        if sighting.end_s > sighting.start_s:
            verdict.start_s, verdict.end_s = sighting.start_s, sighting.end_s
            step = max(1, round(len(track) * TRACK_STEP_S / (sighting.end_s - sighting.start_s)))
        boxes = {box[0]: box[1:] for box in track[::step]}
        boxes |= {sighting.start_frame: track[0][1:], sighting.end_frame: track[-1][1:]}
        boxes[sighting.best_frame] = sighting.box.xyxy
        verdict.track = [(frame, *boxes[frame]) for frame in sorted(boxes)]
        verdict.label = sighting.box.label
        return verdict

    def _on_frame(self, record: Result, kind: Any, action: Action) -> Verdict:
        return Verdict(
            kind=kind,
            recording=identity(self.stored, self.feed),
            run=self.stored.run.started if self.stored.run else None,
            reviewer=action.reviewer,
            frame=record.frame,
            time_s=record.time_s,
            start_s=record.time_s,
            end_s=record.time_s,
            file=record.file,
            file_fingerprint=image_fingerprint(self.stored, self.feed, record.file, self.moved_to),
        )
