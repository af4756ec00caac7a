"""What one feed's stored records say about the procedure, and what they cannot say.

procedure = read_procedure(stored, feed)
procedure.sightings, procedure.stretches, procedure.outcome, procedure.attention
"""

import json
import re
from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from avpdn_stream.core.errors import UsageError, several
from avpdn_stream.core.records import Result, Scene
from avpdn_stream.core.run_file import SourceEntry
from avpdn_stream.core.sightings import Sighting, Sightings
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import FINISHED, describe_status
from avpdn_stream.sinks.paths import fill

FLICKER_S = 1.0  # A scene that lasts less than this, between longer ones, is a misjudgement.
RED_OUT_S = 5.0  # The scope cannot leave the body and come back in less time than this.
OUTAGE_S = 1.5  # A live feed drops frames all the time, so only a longer gap is worth naming.
SPARSE_S = 1.0  # A polyp can come and go between examined frames that are further apart than this.
LITTLE_INSIDE = 0.2  # A recording with a smaller share inside the body is no ordinary procedure.
END_REACH = 32  # Damage within this many frames of the last one may be where the file was cut.

type Kind = Literal["inside", "outside", "blank", "unknown", "not examined"]
type Outcome = Literal[
    "found",
    "nothing found",
    "never saw a colon",
    "not examined",
    "partly examined",  # Nothing was found, but only in a part of the recording.
    "scene unknown",  # Nothing was found, by weights that cannot tell a colon from a black screen.
]


class Stretch(NamedTuple):
    """A span of a recording. Stills have no times, so each of them counts as one second."""

    kind: Kind
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s


@dataclass(frozen=True, kw_only=True)
class Procedure:
    feed: str
    stills: bool
    sightings: list[Sighting]  # They are in the order of their starts. Stills have none.
    boxed_stills: list[Result]
    stretches: list[Stretch]  # They follow each other without a gap.
    reaches_end: bool  # If it is False, the recording may go on after the last stretch.
    partial: bool  # Some of the recording was not examined.
    damage: list[str]  # These are the places where the source is damaged.
    concerns: list[str]  # These are the reasons for a look, other than the sightings.
    times_s: Sequence[float]  # Each record has a time here, and its best score in `scores`.
    scores: Sequence[float]

    @property
    def frames(self) -> int:
        return len(self.times_s)

    def total_s(self, kind: Kind) -> float:
        return sum(each.length_s for each in self.stretches if each.kind == kind)

    @property
    def not_examined(self) -> list[Stretch]:
        return [each for each in self.stretches if each.kind == "not examined"]

    @property
    def duration_s(self) -> float | None:
        """The time up to the end of the last record, with what was not examined before it."""
        if self.stills or not self.stretches:
            return None
        return self.stretches[-1].end_s - self.stretches[0].start_s

    @property
    def inside_s(self) -> float | None:
        """It is None if the records have no `scene`."""
        unknown = self.duration_s is None or self.total_s("unknown")
        return None if unknown else self.total_s("inside")

    @property
    def last_inside_s(self) -> float | None:
        """The end of the withdrawal. It is None if the records may stop before that."""
        ends = [each.end_s for each in self.stretches if each.kind == "inside"]
        if not ends or self.stills:
            return None
        after = next((each.kind for each in self.stretches if each.start_s >= ends[-1]), None)
        seen_to_leave = after == "outside"
        whole = self.reaches_end and not any(gap.end_s > ends[-1] for gap in self.not_examined)
        return ends[-1] if seen_to_leave or whole else None

    @property
    def best_score(self) -> float | None:
        """The score of the best box. It is None if no box was written."""
        return max(self.scores, default=0) or None

    @property
    def outcome(self) -> Outcome:
        if self.sightings or self.boxed_stills:
            return "found"
        if not self.frames:
            return "not examined"
        if self.partial:
            return "partly examined"
        if self.total_s("unknown"):
            return "scene unknown"
        return "nothing found" if self.total_s("inside") else "never saw a colon"

    @property
    def attention(self) -> str:
        """Says why a person should look at the recording. It is empty if there is no reason."""
        boxes = sum(len(each.boxes) for each in self.boxed_stills)
        return self.attention_with(len(self.sightings) + boxes)

    def attention_with(self, unjudged: int) -> str:
        to_review = [f"{several(unjudged, 'sighting')} to review"] if unjudged else []
        return "; ".join(to_review + self.concerns)


def read_procedure(stored: StoredResults, feed: str) -> Procedure:
    (procedure,) = read_procedures(stored, [feed])
    return procedure


def read_procedures(stored: StoredResults, feeds: Sequence[str]) -> list[Procedure]:
    """Reads the records once, however many feeds are asked for."""
    readers = {feed: _Reader(stored, feed) for feed in feeds}
    for result in stored:
        if reader := readers.get(result.feed):
            reader.add(result)
    for feed, reader in readers.items():
        if stored.sources and not (reader.source or reader.frames):
            known = ", ".join(each.feed for each in stored.sources)
            raise UsageError(f"{stored.path} has no feed {feed}, only {known}")
    return [reader.finish() for reader in readers.values()]


def smooth(stretches: Sequence[Stretch], sightings: Sequence[Sighting] = ()) -> list[Stretch]:
    """Removes flickers of the scene, the briefest first, and then counts red-outs as inside."""

    def holds_a_sighting(stretch: Stretch) -> bool:
        return stretch.kind == "inside" and any(
            each.start_s < stretch.end_s and stretch.start_s <= each.end_s for each in sightings
        )

    spans = _joined(stretches)
    for limit_s in (FLICKER_S / 8, FLICKER_S / 4, FLICKER_S / 2, FLICKER_S):
        for index, span in enumerate(spans):
            if span.length_s >= limit_s or span.kind == "not examined":
                continue
            beside = spans[max(0, index - 1) : index] + spans[index + 1 : index + 2]
            seen = [each for each in beside if each.kind != "not examined"]
            longest = max([span, *seen], key=lambda each: each.length_s)
            if not holds_a_sighting(span):
                spans[index] = span._replace(kind=longest.kind)
        spans = _joined(spans)
    insides = [index for index, span in enumerate(spans) if span.kind == "inside"]
    for before, after in pairwise(insides):
        if spans[after].start_s - spans[before].end_s < RED_OUT_S:
            for index in range(before + 1, after):
                if spans[index].kind != "not examined":
                    spans[index] = spans[index]._replace(kind="inside")
    return _joined(spans)


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    groups = (list(group) for _, group in groupby(stretches, lambda each: each.kind))
    return [group[0]._replace(end_s=group[-1].end_s) for group in groups]


class _Reader:
    """Gathers one feed's records. It keeps a few numbers for each, and no record of a video."""

    def __init__(self, stored: StoredResults, feed: str) -> None:
        self.stored, self.feed, self.source = stored, feed, stored.source_of(feed)
        self.settings = stored.run.settings if stored.run else None
        self.frames, self.times_s, self.scores = array("q"), array("d"), array("d")
        self.scenes: list[Scene | None] = []
        self.tracks, self.boxed_stills = Sightings(), list[Result]()
        self.stills = self.live = False

    def add(self, result: Result) -> None:
        self.stills, self.live = result.time_s is None, result.wall_time is not None
        self.frames.append(result.frame)
        self.times_s.append(result.frame if result.time_s is None else result.time_s)
        self.scenes.append(result.scene)
        self.scores.append(max(box.score for box in result.boxes) if result.boxes else 0)
        if result.boxes and self.stills:
            self.boxed_stills.append(result)
        elif result.boxes:
            self.tracks.add(result)

    def finish(self) -> Procedure:
        step_s = float(np.median(np.diff(self.times_s))) if len(self.times_s) > 1 else 0.0
        step_s = 1.0 if self.stills else step_s or 1 / 25
        sightings, disagreement = self._sightings()
        stretches = self._stretches(step_s)
        stretches = _joined(stretches) if self.stills else smooth(stretches, sightings)
        reaches_end = self._reaches_end(step_s)
        left_out = self._left_out(stretches, step_s, reaches_end)
        damage = self.source.damage if self.source else []
        partial = bool(left_out or damage)
        return Procedure(
            feed=self.feed,
            stills=self.stills,
            sightings=sorted(sightings, key=lambda each: (each.start_frame, each.track_id)),
            boxed_stills=self.boxed_stills,
            stretches=stretches,
            reaches_end=reaches_end,
            partial=partial,
            damage=damage,
            concerns=[
                *self._status(damage),
                *left_out,
                *self._scene_concerns(stretches, partial=partial),
                *disagreement,
                *([] if sightings or self.stills else self._brief_boxes()),
            ],
            times_s=self.times_s,
            scores=self.scores,
        )

    def _stretches(self, step_s: float) -> list[Stretch]:
        """A frame lasts until the next one, as in a player, unless frames between them are lost."""
        if not self.frames:
            return []
        times_s = np.asarray(self.times_s)
        if self.live:
            lost = np.diff(times_s) > step_s + OUTAGE_S
        else:
            steps = np.diff(self.frames)
            lost = steps > (self.settings.every if self.settings else steps.min(initial=2**62))
        scenes = np.array(self.scenes, object)
        firsts = [0, *(np.flatnonzero(lost | (scenes[1:] != scenes[:-1])) + 1).tolist()]
        late = not self.live and self.frames[0] > 0 and times_s[0] > 0
        stretches = [Stretch("not examined", 0.0, self.times_s[0])] if late else []
        for first, following in pairwise([*firsts, len(times_s)]):
            next_s = self.times_s[following] if following < len(times_s) else np.inf
            cut = following == len(times_s) or lost[following - 1]
            end_s = min(next_s, self.times_s[following - 1] + step_s) if cut else next_s
            stretches.append(Stretch(self.scenes[first] or "unknown", self.times_s[first], end_s))
            if end_s < next_s < np.inf:
                stretches.append(Stretch("not examined", end_s, next_s))
        return stretches

    def _reaches_end(self, step_s: float) -> bool:
        run, source = self.stored.run, self.source
        if not self.frames or self.stored.status == "cut short":
            return False
        if run is None or source is None:
            return True  # The concerns say that this is not known.
        if run.status not in ("complete", "damaged") or source.error:
            return False
        if run.settings.end is not None and self.times_s[-1] + 1.5 * step_s >= run.settings.end:
            return False
        for place in source.damage:
            near = re.match(r"near frame (\d+)", place)
            if "cut short" in place or (near and int(near[1]) + END_REACH > self.frames[-1]):
                return False
        return True

    def _status(self, damage: list[str]) -> list[str]:
        run, status, source = self.stored.run, self.stored.status, self.source
        if source and source.error:
            return [describe_status("failed", source.error)]
        found = [] if status in FINISHED else [describe_status(status, (run and run.error) or "")]
        more = f", and in {several(len(damage) - 1, 'more place')}" if len(damage) > 1 else ""
        return [*found, f"damaged: {damage[0]}{more}"] if damage else found

    def _left_out(self, stretches: list[Stretch], step_s: float, reaches_end: bool) -> list[str]:
        if not stretches:
            return ["no frame was examined"]
        found, gaps = [], [each for each in stretches if each.kind == "not examined"]
        if gaps:
            amount = self._amount(sum(each.length_s for each in gaps))
            places = f" in {len(gaps)} places" if len(gaps) > 1 else ""
            found.append(f"{amount} not examined{places}")
        if not reaches_end:
            found.append(f"nothing examined after {self._amount(stretches[-1].end_s)}")
        if (every := self.settings.every if self.settings else 1) > 1 and (
            self.stills or step_s > SPARSE_S
        ):
            found.append(f"only one frame in {every} examined")
        return found

    def _amount(self, seconds: float) -> str:
        return several(round(seconds), "image") if self.stills else f"{round(seconds, 2):g} s"

    def _scene_concerns(self, stretches: list[Stretch], *, partial: bool) -> list[str]:
        seen = [each for each in stretches if each.kind != "not examined"]
        inside = [each for each in seen if each.kind == "inside"]
        if not seen:
            return []
        if any(each.kind == "unknown" for each in seen):
            return ["these weights do not say whether a colon was in view"]
        if not inside:
            return ["no colon in the examined part" if partial else "never saw a colon"]
        if self.stills:
            return []
        found, inside_s = [], sum(each.length_s for each in inside)
        if inside_s < LITTLE_INSIDE * sum(each.length_s for each in seen):
            found.append(f"only {inside_s:.0f} s inside the body")
        between = [each for each in seen if inside[0].start_s < each.start_s < inside[-1].start_s]
        for kind, words in (("blank", "no picture"), ("outside", "outside the body")):
            if lost_s := sum(each.length_s for each in between if each.kind == kind):
                found.append(f"{words} for {max(1, lost_s):.0f} s during the procedure")
        return found

    def _brief_boxes(self) -> list[str]:
        """Most procedures have a few weak false positives, so only a strong box is named."""
        best = max(self.scores, default=0)
        strong = self.settings and best >= (1 + self.settings.alert_threshold) / 2
        return [f"a box scored {best:.2f} but gave no sighting"] if strong else []

    def _sightings(self) -> tuple[list[Sighting], list[str]]:
        """Also returns the reason, if these sightings may differ from the run's own."""
        found, settings, source = self.tracks.end(), self.settings, self.source
        if self.stills or settings is None or source is None or not self.frames:
            return found, []
        # The counts of a file for one hour of a live feed are those of the whole run so far.
        counted = source.sightings if source.frames.processed == len(self.frames) else None
        differs = [] if counted in (None, len(found)) else [f"the run counted {counted} sightings"]
        if settings.threshold <= settings.alert_threshold:
            return found, [f"{each}, but its records give {len(found)}" for each in differs]
        if counted is not None and (reported := self._events(source, found)) is not None:
            return reported, []
        why = (
            f"sightings may be missing or shortened, since the records hold no box below "
            f"{settings.threshold:g} and no --events file of the run was found"
        )
        return found, [why, *differs]

    def _events(self, source: SourceEntry, found: list[Sighting]) -> list[Sighting] | None:
        """Reads the run's `--events` file, if it is there and agrees with the records."""
        if not (template := getattr(self.settings, "events", None)):
            return None
        written, results = fill(str(template), self.feed, 0), self.stored.path
        best = {(each.track_id, each.best_frame) for each in found}
        for path in (results.with_suffix(".events.jsonl"), results.parent / written.name, written):
            reported = [each for each in _read_events(path) if each.feed == self.feed]
            agrees = best <= {(each.track_id, each.best_frame) for each in reported}
            if agrees and len(reported) == source.sightings:
                return reported
        return None


def _read_events(path: Path) -> list[Sighting]:
    """A file that is missing or broken gives none."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
        return [Sighting.from_record(json.loads(line)) for line in lines if line.strip()]
    except (OSError, ValueError, KeyError, TypeError):
        return []
