"""Pairs detections with labels, frame by frame. The pairing is pycocotools'.

It keeps a few numbers for each box, so that millions of frames fit in memory.
"""

import io
from array import array
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from avpdn_stream.core.boxes import Box
from avpdn_stream.datasets.labels import Label

OVERLAPS = 10  # IoU 0.5, 0.55, ..., 0.95
CHUNK = 1000  # frames paired at once

Numbers = NDArray[Any]


@dataclass(frozen=True)
class Matches:
    classes: tuple[str, ...]
    # For each frame.
    group: Numbers  # its sequence or patient, numbered from 0
    polyp_free: Numbers  # it has no label at all
    best_score: Numbers  # -1 without a box
    # For each label that counts.
    label_frame: Numbers
    label_class: Numbers
    # For each box.
    box_frame: Numbers
    box_class: Numbers
    score: Numbers
    hit: Numbers  # [OVERLAPS, boxes]
    ignored: Numbers  # [OVERLAPS, boxes]: on a label that does not count


def one_size_for_all(evaluation: COCOeval, boxes: int) -> None:
    settings = evaluation.params
    settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
    settings.maxDets = [boxes]


class Matcher:
    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = tuple(classes)
        self._groups: dict[str, int] = {}
        self._frames, self._labels, self._boxes = array("d"), array("i"), array("d")
        self._waiting: list[tuple[int, Sequence[Label], Sequence[Box]]] = []
        self._paired: list[tuple[Numbers, Numbers, Numbers]] = []

    def add(self, group: str, labels: Sequence[Label], boxes: Sequence[Box]) -> None:
        """A frame with no label counts: whatever is found on it is false."""
        frame, number = len(self._frames) // 3, self._groups.setdefault(group, len(self._groups))
        self._frames.extend((number, not labels, max((box.score for box in boxes), default=-1)))
        for label in labels:
            if not label.ignored:
                self._labels.extend((frame, self.classes.index(label.name)))
        if labels and boxes:
            self._waiting.append((len(self._boxes) // 3, labels, boxes))
        for box in boxes:
            self._boxes.extend((frame, self.classes.index(box.label), box.score))
        if len(self._waiting) >= CHUNK:
            self._pair()

    def finish(self) -> Matches:
        self._pair()
        frames, boxes = (np.array(each).reshape(-1, 3).T for each in (self._frames, self._boxes))
        label_frame, label_class = np.array(self._labels, int).reshape(-1, 2).T
        hit, ignored = np.zeros((2, OVERLAPS, boxes.shape[1]), bool)
        for numbers, hits, ignores in self._paired:
            hit[:, numbers], ignored[:, numbers] = hits & ~ignores, ignores
        return Matches(
            self.classes,
            *(frames[0].astype(int), frames[1] > 0, frames[2]),
            *(label_frame, label_class),
            *(boxes[0].astype(int), boxes[1].astype(int), boxes[2], hit, ignored),
        )

    def _pair(self) -> None:
        if not self._waiting:
            return
        true: list[dict[str, Any]] = []
        found: list[dict[str, Any]] = []
        for image, (first, labels, boxes) in enumerate(self._waiting):
            for label in labels:
                own = {"id": len(true) + 1, "iscrowd": int(label.ignored)}
                true.append(self._annotation(image, label.xyxy, label.name) | own)
            for number, box in enumerate(boxes, first + 1):
                found.append(
                    self._annotation(image, box.xyxy, box.label)
                    | {"id": number, "score": box.score}
                )
        with redirect_stdout(io.StringIO()):
            evaluation = COCOeval(self._as_coco(true), self._as_coco(found), "bbox")
            one_size_for_all(evaluation, len(found))
            evaluation.evaluate()
        pairs: Any = [pair for pair in evaluation.evalImgs if pair and pair["dtIds"]]
        numbers, hits, ignores = (
            np.concatenate([pair[key] for pair in pairs], -1)
            for key in ("dtIds", "dtMatches", "dtIgnore")
        )
        self._paired.append((numbers - 1, hits > 0, ignores > 0))
        self._waiting.clear()

    def _annotation(self, image: int, xyxy: Sequence[float], name: str) -> dict[str, Any]:
        x1, y1, x2, y2 = xyxy
        place = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": 1}
        return {"image_id": image, "category_id": self.classes.index(name), **place}

    def _as_coco(self, annotations: list[dict[str, Any]]) -> COCO:
        dataset: Any = {
            "images": [{"id": image} for image in range(len(self._waiting))],
            "categories": [{"id": category} for category in range(len(self.classes))],
            "annotations": annotations,
        }
        coco = COCO()
        coco.dataset = dataset
        coco.createIndex()
        return coco
