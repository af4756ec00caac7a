"""Writes pictures and their labels as a data set for training.

A frame goes in only if its labels can be taken as whole. No file or table names a recording.
"""

import hashlib
import logging
import math
import shutil
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from PIL import Image

from avpdn_stream.core.errors import AvpdnError, several
from avpdn_stream.core.tables import write_table
from avpdn_stream.render.masking import SafePicture, Withheld
from avpdn_stream.results.exports.formats import (
    ABOUT,
    Classes,
    image_name,
    write_coco,
    write_tracks,
    write_yolo_labels,
)
from avpdn_stream.results.exports.labelling import Label, Labelled, Labelling, one_box_a_track
from avpdn_stream.results.pictures import safe_pictures
from avpdn_stream.results.verdicts import identity

BACKGROUND_STEP_S = 5.0  # Frames with no box at all are taken this far apart.
VAL_ONE_IN = 5
MASKED_BOX = "The mask hides most of a polyp."

log = logging.getLogger(__name__)


@dataclass
class _Item:
    frame: Labelled  # Its size and boxes are those of the picture, and `file` is the picture.
    sequence: str
    split: str = "train"

    @property
    def content(self) -> str:
        frame = self.frame
        return "polyp" if frame.labels else "hard negative" if frame.rejected else "background"


class DataSetWriter:
    """Takes recordings one by one, and divides them into `train` and `val` at the end."""

    def __init__(self, out: Path, classes: Classes, per_second: float, reviewed_only: bool) -> None:
        self.out, self.classes = out, classes
        self.step_s, self.reviewed_only = 1 / per_second, reviewed_only
        self._sequences: dict[str, list[_Item]] = {}
        self._withheld = Counter[str]()
        self._unsorted = out / "unsorted"
        self._unsorted.mkdir(parents=True)

    def add(self, labelling: Labelling, source: Path | None) -> None:
        stored, items = labelling.stored, []
        sequence = _pseudonym(labelling)
        if sequence in self._sequences:
            log.warning("%s: left out, as it is of a recording that is already in", stored.path)
            return
        frames = list(self._thinned(labelling))
        # A close-up is cut around the boxes of its result.
        shown = (replace(f.result, boxes=[e.box for e in f.labels + f.rejected]) for f in frames)
        pictures = safe_pictures(stored, labelling.feed, shown, source)
        for frame, picture in zip(frames, pictures, strict=True):
            if isinstance(picture, Withheld):
                self._withheld[picture.reason] += 1
            elif (labels := _in_picture(frame.labels, picture)) is None:
                self._withheld[MASKED_BOX] += 1
            else:
                name, image = (
                    f"{sequence}_{frame.result.frame:06}.jpg",
                    Image.fromarray(picture.pixels),
                )
                image.save(self._unsorted / name, quality=95, subsampling=0)
                result = replace(frame.result, file=name, width=image.width, height=image.height)
                items.append(_Item(replace(frame, result=result, labels=labels), sequence))
        self._sequences[sequence] = items

    def _thinned(self, labelling: Labelling) -> Iterator[Labelled]:
        """Each track has its own clock, so that a brief one is not passed over."""
        taken_s: dict[int | None, float] = {}
        for frame in labelling:
            unwanted = self.reviewed_only and frame.origin != "reviewed"
            marked = any(e.frame == frame.result.frame for e in labelling.review.missed)
            whole = not frame.doubtful or (marked and not frame.lacks_confirmed)
            if unwanted or not whole or (frame.result.scene in ("outside", "blank")):
                continue
            frame = replace(frame, labels=one_box_a_track(frame.labels))
            if (now_s := frame.result.time_s) is not None:
                tracks = [label.box.track_id for label in frame.labels + frame.rejected]
                waited_s = max(now_s - taken_s.get(each, -math.inf) for each in tracks or [None])
                due = waited_s >= (self.step_s if tracks else BACKGROUND_STEP_S) - 1e-4
                if not (marked or (due and (tracks or labelling.far_from_polyps(now_s)))):
                    continue
                taken_s |= dict.fromkeys(tracks or [None], now_s)
            yield frame

    def finish(self, kind: str) -> None:
        for reason, count in self._withheld.most_common():
            log.warning("%s left out: %s", several(count, "picture"), reason)
        if not (items := [item for items in self._sequences.values() for item in items]):
            raise AvpdnError("no frame has both a safe picture and labels that can be trusted")
        _split(self._sequences)
        for split in ("train", "val"):
            self._write_split(kind, split, [item.frame for item in items if item.split == split])
        shutil.rmtree(self._unsorted)
        rows = (
            (
                e.frame.result.file,
                e.sequence,
                e.split,
                e.frame.result.time_s,
                e.content,
                e.frame.origin,
            )
            for e in items
        )
        header = ("frame", "sequence", "split", "time_s", "content", "origin")
        write_table(self.out / "sequences.csv", header, rows)
        origins = Counter(item.frame.origin for item in items)
        if kind == "yolo":
            write_tracks((item.frame for item in items), self.out)
            index = {"train": "images/train", "val": "images/val", "names": list(self.classes)}
            text = f"# {ABOUT} in sequences.csv.\n"
            text += yaml.safe_dump(index | {"origins": dict(origins)}, sort_keys=False)
            (self.out / "data.yaml").write_text(text, encoding="utf-8")
        contents = Counter(item.content for item in items)
        counts = (", ".join(f"{n} {what}" for what, n in c.items()) for c in (contents, origins))
        log.info("%s: %s; %s", several(len(items), "picture"), *counts)

    def _write_split(self, kind: str, split: str, frames: list[Labelled]) -> None:
        images = self.out / "images" / split
        labels = self.out / "labels" / split if kind == "yolo" else self.out / "annotations"
        for folder in (images, labels):
            folder.mkdir(parents=True, exist_ok=True)
        for frame in frames:
            (self._unsorted / image_name(frame.result)).rename(images / image_name(frame.result))
            if kind == "yolo":
                write_yolo_labels(frame, self.classes, labels)
        if kind == "coco":  # An image's id comes from its frame's number.
            numbered = (replace(e, result=replace(e.result, frame=n)) for n, e in enumerate(frames))
            write_coco(numbered, self.classes, labels / f"instances_{split}.json")


def _pseudonym(labelling: Labelling) -> str:
    """It is the same in every export, and starts as the fingerprint in the run file does."""
    source = labelling.stored.source_of(labelling.feed)
    digest = hashlib.sha256(ascii(identity(labelling.stored, labelling.feed)).encode())
    return "r" + ((source and source.fingerprint) or digest.hexdigest())[:12]


def _in_picture(labels: Iterable[Label], picture: SafePicture) -> list[Label] | None:
    """Moves the boxes with the crop. It is None if one is cut off or masked."""
    moved = []
    for label in labels:
        if (xyxy := picture.locate(label.box.xyxy)) is None:
            return None
        x1, y1, x2, y2 = (round(float(value), 1) for value in xyxy)
        inside = picture.pixels[int(y1) : math.ceil(y2), int(x1) : math.ceil(x2)]
        if x1 >= x2 or y1 >= y2 or inside.any(2).mean() < 0.5:
            return None
        moved.append(label._replace(box=replace(label.box, xyxy=(x1, y1, x2, y2))))
    return moved


def _split(sequences: dict[str, list[_Item]]) -> None:
    """A recording's name decides its split, so that it keeps it as the study grows.

    Training needs polyps in two sequences of `train`, and scoring needs them in one of `val`.
    """
    with_polyps = sorted(n for n, items in sequences.items() if any(e.frame.labels for e in items))
    val = {
        name for name in sequences if hashlib.sha256(name.encode()).digest()[0] % VAL_ONE_IN == 0
    }
    ranked = sorted(with_polyps, key=lambda name: name not in val)
    wanted = min(max(1, len(val.intersection(ranked))), max(len(ranked) - 2, len(ranked) > 1))
    val = (val - set(ranked)) | set(ranked[:wanted])
    if not with_polyps and len(val) in (0, len(sequences)):
        val = set(sorted(sequences)[1:2])
    for name in val:
        for item in sequences[name]:
            item.split = "val"
    if len(left := ranked[wanted:]) == 1:
        _cut_in_time(sequences[left[0]], ["train", "train"] + ["val"] * (not wanted))
        log.warning(
            "fewer than three recordings show a polyp, so one is cut into sequences; "
            "frames that are held back from it score too well"
        )


def _cut_in_time(items: list[_Item], splits: list[str]) -> None:
    """Makes a sequence for each of `splits`, with equal shares of the frames that show a polyp."""
    total, seen = sum(bool(item.frame.labels) for item in items), 0
    for item in items:
        part = min(seen * len(splits) // total, len(splits) - 1)
        item.sequence, item.split = f"{item.sequence}-{part + 1}", splits[part]
        seen += bool(item.frame.labels)
