"""Matches detections to the ground truth, frame by frame, with pycocotools.

Only a few numbers are kept for each box, so that millions of frames fit in memory.
"""

import io
from array import array
from bisect import bisect
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.errors import UsageError
from avpdn_stream.datasets.labels import POLYP, Label

OVERLAPS = 10  # IoU 0.5, 0.55, ..., 0.95
CHUNK = 1000  # This many frames are matched at once.
SIZES = ("small", "medium", "large")
SIZE_LIMITS = (0.02, 0.10)  # These are shares of the picture area that a box covers.

Numbers = NDArray[Any]


class Classes:
    """Maps the data's classes to the model's, or merges both into one class."""

    def __init__(self, model: Sequence[str], data: Iterable[str], *, any_class: bool) -> None:
        own, data = {name.casefold(): name for name in model}, sorted(data)
        self._of = {name: own[name.casefold()] for name in data if name.casefold() in own}
        self._merged = any_class or not self._of
        self.names = (POLYP,) if self._merged else tuple(model)
        self.note = None
        if self._merged and not any_class and min(len(model), len(data)) > 1:
            raise UsageError(
                f"the labels have {', '.join(data)}, and the model {', '.join(model)}; "
                "--any-class scores every one as a polyp"
            )
        if self._merged and max(len(model), len(data)) > 1:
            self.note = "every class is scored as a polyp"
        elif not self._merged and (others := [name for name in data if name not in self._of]):
            self.note = (
                f"the model has no class {', '.join(others)}; --any-class would count those labels"
            )

    def labels(self, labels: list[Label]) -> list[Label]:
        if self._merged:
            return [label._replace(name=POLYP) for label in labels]
        known = [
            each._replace(name=self._of[each.name]) for each in labels if each.name in self._of
        ]
        # It may well be a polyp, so a box on it is neither right nor wrong.
        others = (each for each in labels if each.name not in self._of)
        return known + [each._replace(name=n, ignored=True) for each in others for n in self.names]

    def boxes(self, boxes: list[Box]) -> list[Box]:
        if self._merged:
            return [box if box.label == POLYP else replace(box, label=POLYP) for box in boxes]
        return [box for box in boxes if box.label in self.names]


@dataclass(frozen=True)
class Matches:
    classes: tuple[str, ...]
    # For each frame.
    group: Numbers  # Its sequence or patient, numbered from 0.
    polyp_free: Numbers  # It has no label at all.
    best_score: Numbers  # It is -1 without a box.
    # For each label that counts.
    label_frame: Numbers
    label_class: Numbers
    label_size: Numbers  # An index into SIZES.
    # For each box.
    box_frame: Numbers
    box_class: Numbers
    box_size: Numbers  # The size of the label that it hits at IoU 0.5, or else its own.
    score: Numbers
    hit: Numbers  # [OVERLAPS, boxes]
    ignored: Numbers  # [OVERLAPS, boxes]: it lies on a label that does not count.

    def of_size(self, size: int) -> "Matches":
        """As in COCO, labels and boxes of other sizes are ignored. Only IoU 0.5 is kept."""
        own, other = self.label_size == size, self.box_size != size
        labels = {
            key: getattr(self, key)[own] for key in ("label_frame", "label_class", "label_size")
        }
        return replace(self, hit=self.hit[:1] & ~other, ignored=self.ignored[:1] | other, **labels)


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
        self._label_sizes: list[int] = []  # For the labels that are waiting.
        self._box_sizes = array("b")

    def add(
        self, group: str, labels: Sequence[Label], boxes: Sequence[Box], area: float = 1
    ) -> None:
        """Adds a frame whose picture has `area` pixels. Without labels, every box is false."""

        def size(thing: Label | Box) -> int:
            x1, y1, x2, y2 = thing.xyxy
            return bisect(SIZE_LIMITS, (x2 - x1) * (y2 - y1) / area)

        frame, number = len(self._frames) // 3, self._groups.setdefault(group, len(self._groups))
        self._frames.extend((number, not labels, max((box.score for box in boxes), default=-1)))
        for label in labels:
            if not label.ignored:
                self._labels.extend((frame, self.classes.index(label.name), size(label)))
        if labels and boxes:
            self._waiting.append((len(self._boxes) // 3, labels, boxes))
            self._label_sizes += map(size, labels)
        self._box_sizes.extend(map(size, boxes))
        for box in boxes:
            self._boxes.extend((frame, self.classes.index(box.label), box.score))
        if len(self._waiting) >= CHUNK:
            self._pair()

    def finish(self) -> Matches:
        self._pair()
        frames, boxes = (np.array(each).reshape(-1, 3).T for each in (self._frames, self._boxes))
        label_frame, label_class, label_size = np.array(self._labels, int).reshape(-1, 3).T
        hit, ignored = np.zeros((2, OVERLAPS, boxes.shape[1]), bool)
        for numbers, hits, ignores in self._paired:
            hit[:, numbers], ignored[:, numbers] = hits & ~ignores, ignores
        return Matches(
            self.classes,
            *(frames[0].astype(int), frames[1] > 0, frames[2]),
            *(label_frame, label_class, label_size),
            *(boxes[0].astype(int), boxes[1].astype(int), np.array(self._box_sizes)),
            *(boxes[2], hit, ignored),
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
        for number, label in zip(numbers[hits[0] > 0], hits[0][hits[0] > 0], strict=True):
            self._box_sizes[number - 1] = self._label_sizes[int(label) - 1]
        self._waiting, self._label_sizes = [], []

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
