"""A doctor's verdicts on stored results: their file, and which sighting each one is about.

A verdict holds the frames and boxes that the doctor saw, and no track id, so it outlives a rerun.
Readers call `review_of`, and ask the `Review` for each sighting's `judgement`.
"""

import json
import os
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from threading import Lock
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from avpdn_stream.core.boxes import pairwise_iou
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import fingerprint, replacing
from avpdn_stream.core.records import Result, iso
from avpdn_stream.core.run_file import run_file_of
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.results.stored import StoredResults

FORMAT_VERSION = 1
SAME_PLACE_IOU = 0.3
ACCEPTED_SHARE = 0.5  # An acceptance carries over if this much of the shorter track agrees.
REJECTED_SHARE = 0.8  # A rejection carries over only if the doctor saw this much of the new track.
_EDITING = Lock()

type Kind = Literal["accepted", "rejected", "note", "missed", "caecum", "exit"]
type State = Literal["accepted", "merged", "rejected", "unjudged"]
type Track = list[tuple[int, float, float, float, float]]  # Each item is a frame and its xyxy.


class Verdict(BaseModel):
    """A decision or a note on a sighting, a missed polyp, or a mark on one frame."""

    model_config = ConfigDict(extra="allow", defer_build=True, allow_inf_nan=False)

    id: str = Field(default_factory=lambda: uuid.uuid4().hex)
    kind: Kind
    recording: str  # See `identity`.
    run: str | None = None  # When the run that the doctor looked at was started.
    reviewer: str
    saved: str = Field(default_factory=lambda: iso(datetime.now(UTC)))
    note: str = ""
    polyp: str | None = None  # Accepted and missed verdicts on the same polyp share this.
    label: str = "polyp"
    frame: int  # The best frame of a sighting, or the frame that was marked.
    time_s: float | None = None  # A still has no times.
    start_s: float | None = None
    end_s: float | None = None
    track: Track = []  # A missed polyp has one box, and a mark has none.
    file: str | None = None  # The image that `frame` is, if the source is a folder.
    file_fingerprint: str | None = None
    withdrawn: bool = False  # It was undone or replaced, and is kept only as history.

    @property
    def xyxy(self) -> tuple[float, float, float, float] | None:
        """The box on `frame`."""
        return next((box[1:] for box in self.track if box[0] == self.frame), None)

    def revised(self, **changes: object) -> Self:
        """A new verdict, dated now, that differs from this one in those fields."""
        return self.model_validate(self.model_dump(exclude={"id", "saved"}) | changes)


class VerdictsFile(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    format_version: int = FORMAT_VERSION
    verdicts: list[Verdict] = []

    @classmethod
    def beside(cls, results: Path) -> Self:
        """The verdicts on those results. It is empty if nobody has reviewed them."""
        path = verdicts_file_of(results)
        if not path.exists():
            return cls()
        try:
            document = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise AvpdnError(f"{path}: its format needs a newer avpdn-stream")
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            raise AvpdnError(f"{path}: is not a readable verdicts file") from error

    def write(self, path: Path) -> None:
        with replacing(path) as draft, draft.open("w") as file:
            file.write(json.dumps(self.model_dump()) + "\n")
            file.flush()
            os.fsync(file.fileno())

    @classmethod
    @contextmanager
    def editing(cls, results: Path) -> Iterator[Self]:
        """Reads the file and writes it back, while other reviewers' processes wait."""
        with _EDITING, ExitStack() as held:
            with suppress(ImportError, OSError):  # Windows and some shares cannot lock a folder.
                import fcntl

                held.callback(os.close, folder := os.open(results.parent, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
            document = cls.beside(results)
            yield document
            document.write(verdicts_file_of(results))


def verdicts_file_of(results: Path) -> Path:
    """`boxes.jsonl` has `boxes.verdicts.json`."""
    run_file = run_file_of(results) or results
    return run_file.with_name(f"{run_file.name.removesuffix('.run.json')}.verdicts.json")


def identity(stored: StoredResults, feed: str) -> str:
    """Tells a recording from all others. A live feed is a new recording in each run."""
    if not (stored.run and (source := stored.source_of(feed))):
        return f"{feed} in {fingerprint(stored.path)}"
    return source.fingerprint or source.path or f"{feed} at {stored.run.started}"


def image_fingerprint(
    stored: StoredResults, feed: str, file: str | None, moved_to: Path | None = None
) -> str | None:
    """The fingerprint of one image of the source, if it can still be found."""
    source = stored.source_of(feed)
    if not (file and (place := moved_to or (source and source.path))):
        return None
    return next((fingerprint(p) for p in (Path(place, file), Path(place)) if p.is_file()), None)


@dataclass(frozen=True)
class Judgement:
    """What the doctor made of one sighting. A merged one shows a polyp that was seen earlier."""

    state: State = "unjudged"
    polyp: int | None = None  # Confirmed polyps are numbered from 1, in order of time.
    verdicts: Sequence[Verdict] = ()  # All that are about the sighting. The first one decides.

    @property
    def is_polyp(self) -> bool:
        return self.polyp is not None

    @property
    def reviewer(self) -> str:
        return self.verdicts[0].reviewer if self.verdicts else ""

    @property
    def note(self) -> str:
        return self.verdicts[0].note if self.verdicts else ""


class Review:
    """The standing verdicts on one recording, matched to its sightings."""

    def __init__(
        self,
        verdicts: Iterable[Verdict] = (),
        sightings: Iterable[Sighting] = (),
        tracks: Mapping[int, Track] | None = None,
    ) -> None:
        """`tracks`, by track id, is needed only for verdicts that were given on another run."""
        self.verdicts = sorted(verdicts, key=lambda v: v.track[0][0] if v.track else v.frame)
        polyps = dict.fromkeys(each.polyp for each in self.verdicts if each.polyp)
        self.polyp_numbers = {polyp: number for number, polyp in enumerate(polyps, 1)}
        self._judgements: dict[int, Judgement] = {}
        by_anchor = defaultdict(list)
        for each in sorted(self.verdicts, key=lambda each: each.saved, reverse=True):
            if each.track:
                by_anchor[each.track[0][0], each.track[-1][0], each.frame, each.xyxy].append(each)
        sightings = sorted(sightings, key=lambda each: each.start_frame)
        own = [
            by_anchor.pop((each.start_frame, each.end_frame, each.best_frame, each.box.xyxy), [])
            for each in sightings
        ]
        # A verdict on one of these very sightings is about no other. The rest may carry over.
        earlier, seen = [each for group in by_anchor.values() for each in group], set()
        for sighting, exact in zip(sightings, own, strict=True):
            about = exact or _carried_over(earlier, (tracks or {}).get(sighting.track_id))
            state: State = "rejected" if about and about[0].kind == "rejected" else "unjudged"
            if number := self.polyp_of(about[0]) if about else None:
                state = "merged" if number in seen else "accepted"
                seen.add(number)
            self._judgements[sighting.track_id] = Judgement(state, number, about)

    def judgement(self, sighting: Sighting) -> Judgement:
        return self._judgements.get(sighting.track_id, Judgement())

    def polyp_of(self, verdict: Verdict) -> int | None:
        return self.polyp_numbers.get(verdict.polyp or "")

    def count(self, state: State) -> int:
        return sum(each.state == state for each in self._judgements.values())

    @property
    def confirmed_polyps(self) -> int:
        """Each polyp counts once. Missed ones count, as do those that a rerun no longer finds."""
        return len(self.polyp_numbers)

    @property
    def reviewers(self) -> list[str]:
        return sorted({each.reviewer for each in self.verdicts})

    @property
    def missed(self) -> list[Verdict]:
        """The polyps that the doctor marked by hand."""
        return [each for each in self.verdicts if each.kind == "missed"]

    @property
    def unmatched(self) -> list[Verdict]:
        """The verdicts on sightings of an earlier run that this run does not have."""
        matched = {each.id for judged in self._judgements.values() for each in judged.verdicts}
        return [
            each
            for each in self.verdicts
            if each.id not in matched
            and (each.kind in ("accepted", "rejected") or (each.kind == "note" and each.note))
        ]

    def mark(self, kind: Literal["caecum", "exit"]) -> Verdict | None:
        return next((each for each in self.verdicts if each.kind == kind), None)

    @property
    def caecum_s(self) -> float | None:
        return mark.time_s if (mark := self.mark("caecum")) else None

    def withdrawal_s(self, last_inside_s: float | None) -> float | None:
        """The time from the caecum to the doctor's exit mark, or else to `last_inside_s`.

        Pass None if the results do not reach the end of the procedure.
        """
        end_s = mark.time_s if (mark := self.mark("exit")) else last_inside_s
        if self.caecum_s is None or end_s is None or end_s < self.caecum_s:
            return None
        return end_s - self.caecum_s


def review_of(stored: StoredResults, feed: str, sightings: Sequence[Sighting]) -> Review:
    """Give all the sightings of that feed. For stills, they are those of `still_sightings`."""
    verdicts = verdicts_on(stored, feed, VerdictsFile.beside(stored.path))
    review = Review(verdicts, sightings)
    stills = any(each.time_s is None for each in verdicts)
    if not (stills or review.unmatched or review.missed):
        return review  # Every verdict is on a sighting of this very run, so no record is read.
    records = [each for each in stored if each.feed == feed and (each.boxes or stills)]
    return Review(renumbered(verdicts, records), sightings, tracks_of(records))


def verdicts_on(stored: StoredResults, feed: str, document: VerdictsFile) -> list[Verdict]:
    """The standing verdicts that were given on this very recording."""
    standing = [each for each in document.verdicts if not each.withdrawn]
    recording = identity(stored, feed) if standing else None

    def belongs(verdict: Verdict) -> bool:
        image = verdict.file_fingerprint and image_fingerprint(stored, feed, verdict.file)
        return image == verdict.file_fingerprint if image else verdict.recording == recording

    return [each for each in standing if belongs(each)]


def renumbered(verdicts: Iterable[Verdict], records: Iterable[Result]) -> list[Verdict]:
    """Verdicts follow their image when others are added to its folder. A lost one is frame -1."""
    frames = {each.file: each.frame for each in records if each.file}
    moved = []
    for each in verdicts:
        lost = -1 if each.time_s is None else each.frame
        shift = frames.get(each.file, lost) - each.frame if each.file else 0
        track = [(frame + shift, *xyxy) for frame, *xyxy in each.track] if shift else each.track
        moved.append(each.model_copy(update={"frame": each.frame + shift, "track": track}))
    return moved


def still_sightings(records: Iterable[Result]) -> list[Sighting]:
    """Stills are not tracked, so each box is judged as a sighting of one frame, at time 0."""
    boxes = ((each, box) for each in records if each.time_s is None for box in each.boxes)
    return [
        Sighting(
            feed=result.feed,
            track_id=number,
            start_s=0,
            confirmed_s=0,
            end_s=0,
            start_frame=result.frame,
            end_frame=result.frame,
            best_frame=result.frame,
            best_s=0,
            box=replace(box, track_id=number, confirmed=True),
        )
        for number, (result, box) in enumerate(boxes, 1)
    ]


def tracks_of(records: Sequence[Result]) -> dict[int, Track]:
    """Where a track has several boxes on one frame, this keeps the best."""
    tracks: dict[int, Track] = defaultdict(list)
    for result in records:
        for track_id, box in {box.track_id: box for box in reversed(result.boxes)}.items():
            if track_id is not None:
                tracks[track_id].append((result.frame, *box.xyxy))
    stills = {
        each.track_id: [(each.best_frame, *each.box.xyxy)] for each in still_sightings(records)
    }
    return {**tracks, **stills}


def _carried_over(verdicts: Sequence[Verdict], track: Track | None) -> list[Verdict]:
    """The verdicts that hold for a track of another run. An acceptance outranks a rejection."""
    if not track:
        return []
    near = (v for v in verdicts if v.track[0][0] <= track[-1][0] and track[0][0] <= v.track[-1][0])
    holding = (each for each in near if _holds_for(each, track))
    return sorted(holding, key=lambda v: (not v.polyp, v.kind == "note", v.track[0][0]))


def _holds_for(verdict: Verdict, track: Track) -> bool:
    """Compares the tracks on every frame that both span, with boxes interpolated across gaps."""
    old, new = np.array(verdict.track), np.array(track)
    frames = np.arange(max(old[0, 0], new[0, 0]), min(old[-1, 0], new[-1, 0]) + 1)
    old_boxes, new_boxes = (
        np.stack([np.interp(frames, each[:, 0], each[:, side]) for side in (1, 2, 3, 4)], -1)
        for each in (old, new)
    )
    agreed = int((pairwise_iou(old_boxes[:, None], new_boxes[:, None]) >= SAME_PLACE_IOU).sum())
    old_frames, new_frames = (int(each[-1, 0] - each[0, 0]) + 1 for each in (old, new))
    if verdict.kind == "rejected":
        return agreed >= REJECTED_SHARE * new_frames
    return agreed >= ACCEPTED_SHARE * min(old_frames, new_frames)
