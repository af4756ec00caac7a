"""Rectangles in a frame's pixels, and the way back from the model's square."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.errors import SourceError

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

    def overlap(self, other: "Rect") -> float:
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

    def place(self, xyxy: NDArray[np.float32]) -> NDArray[np.float64]:
        """Boxes given as fractions of this rectangle, in the frame's pixels."""
        return xyxy * np.array((self.width, self.height) * 2) + self[:2] * 2


def pairwise_overlap(
    first: NDArray[np.float64], second: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Intersection over union of xyxy boxes, [len(first), len(second)].

    torchvision has this too, but importing it would triple a warm start on the CPU.
    """
    a, b = first[:, None], second[None]
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0)
    size_a, size_b = ((box[..., 2:] - box[..., :2]).prod(2) for box in (a, b))
    return shared.prod(2) / np.maximum(size_a + size_b - shared.prod(2), 1e-9)


def check_frame_size(width: int, height: int, name: str) -> None:
    if width * height > MAX_PIXELS:
        raise SourceError(
            f"{name}: frames of {width}x{height} are past the limit of 8K (8192x4320)"
        )
