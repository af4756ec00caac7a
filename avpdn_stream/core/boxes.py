"""Rectangles and scored boxes, with IoU and NMS."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.errors import SourceError

Pixels = NDArray[np.uint8]  # [height, width, RGB]

MAX_PIXELS = 8192 * 4320


class Rect(NamedTuple):
    x1: int
    y1: int
    x2: int
    y2: int

    @property
    def width(self) -> int:
        return max(0, self.x2 - self.x1)

    @property
    def height(self) -> int:
        return max(0, self.y2 - self.y1)

    @property
    def size(self) -> int:
        return self.width * self.height

    def __or__(self, other: "Rect") -> "Rect":
        return Rect(*map(min, self[:2], other[:2]), *map(max, self[2:], other[2:]))

    def __and__(self, other: "Rect") -> "Rect":
        return Rect(*map(max, self[:2], other[:2]), *map(min, self[2:], other[2:]))

    def iou(self, other: "Rect") -> float:
        """Intersection over union."""
        shared = (self & other).size
        return shared / (self.size + other.size - shared)

    def on_even_pixels(self, width: int, height: int) -> "Rect":
        """Grown to whole chroma samples, within a `width` by `height` frame."""
        grown = Rect(self.x1 & ~1, self.y1 & ~1, (self.x2 + 1) & ~1, (self.y2 + 1) & ~1)
        return grown & Rect(0, 0, width, height)

    def before_turning(self, quarter_turns: int, width: int, height: int) -> "Rect":
        """This area of an upright `width` by `height` frame, in the frame as it is stored."""
        area = self
        for _ in range(quarter_turns):
            area = Rect(height - area.y2, area.x1, height - area.y1, area.x2)
            width, height = height, width
        return area


def pairwise_iou(first: NDArray[np.float64], second: NDArray[np.float64]) -> NDArray[np.float64]:
    """The IoU of xyxy boxes, [..., len(first), len(second)].

    torchvision has this too, but importing it would triple a warm start on the CPU.
    """
    a, b = first[..., None, :], second[..., None, :, :]
    sides = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0)
    size_a, size_b = ((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]) for box in (a, b))
    shared = sides[..., 0] * sides[..., 1]
    return shared / np.maximum(size_a + size_b - shared, 1e-9)


def check_frame_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise SourceError(
            f"{name}: frames of {width}x{height} are past the limit of 8K (8192x4320)"
        )


NMS_IOU = 0.6  # Two queries that overlap by more than this have found the same thing.


@dataclass(frozen=True, slots=True)
class Box:
    xyxy: tuple[float, float, float, float]  # in pixels of the whole upright frame
    score: float
    label: str
    track_id: int | None = None  # None for stills, and for a box too weak to follow
    confirmed: bool = False


def postprocess(
    detections: NDArray[np.float32], areas: Sequence[Rect], classes: Sequence[str], threshold: float
) -> list[list[Box]]:
    """Thresholds a batch's detections, applies NMS and maps them from each area to its frame.

    `detections` is [pictures, queries, 4 + classes]. Each picture's best box comes first.
    """
    found: list[list[Box]] = [[] for _ in areas]
    # Scores are rounded first, so that filtering written ones equals raising the threshold.
    scores = detections[..., 4:].max(2).astype(np.float64).round(4)
    if not (most := (scores >= threshold).sum(1).max()):
        return found
    best = np.arange(len(areas))[:, None], np.argsort(-scores, kind="stable")[:, :most]
    detections, scores = detections[best], scores[best]
    places = np.array([(a.x1, a.y1) * 2 + (a.width, a.height) * 2 for a in areas])[:, None]
    xyxy = (detections[..., :4].clip(0, 1) * places[..., 4:] + places[..., :4]).round(1)
    kept = (scores >= threshold) & (xyxy[..., 2:] > xyxy[..., :2]).all(2)
    if most > 1:
        kept &= ~np.triu(pairwise_iou(xyxy, xyxy) > NMS_IOU, 1).any(1)
    columns = kept.nonzero()[0], xyxy[kept], scores[kept], detections[kept][:, 4:].argmax(1)
    for picture, corners, score, label in zip(*(each.tolist() for each in columns), strict=True):
        found[picture].append(Box(tuple(corners), score, classes[label]))
    return found
