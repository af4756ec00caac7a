"""A ground-truth box, and the checks that every reader applies to one."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.errors import AvpdnError

POLYP = "polyp"
SPECK = 2e-4  # A region of a mask below this share of the image is a slip of the pen.

type Size = tuple[int, int]  # The width and height of the upright frame.
type Corners = tuple[float, float, float, float]


class Label(NamedTuple):
    xyxy: Corners
    name: str = POLYP
    lesion: str | None = None  # This id is the same on every frame of one polyp.
    ignored: bool = False  # A crowd (COCO) or difficult (VOC) label is neither hit nor missed.
    outline: NDArray[np.bool_] | None = None  # The polyp's mask, cropped to its box.


type Reader = Callable[[str, Size], list[Label]]  # It takes a frame's file name and size.


class LabelError(AvpdnError):
    """Its message names the file, and the line if it has lines."""


@contextmanager
def reading(path: Path, line: int | Callable[[], int]) -> Iterator[None]:
    """Turns an error about a value into a LabelError that names the file and line."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise LabelError(f"{path}, line {line() if callable(line) else line}: {cause}") from error


def numbers(values: Sequence[Any], count: int | None = None) -> list[float]:
    if not isinstance(values, list | tuple) or count not in (None, len(values)):
        raise ValueError(f"expected {count} numbers, not {values!r}")
    found = []
    for value in values:
        try:
            found.append(float(value.replace(",", ".") if isinstance(value, str) else value))
        except (TypeError, ValueError):
            found.append(math.nan)
        if not math.isfinite(found[-1]):
            raise ValueError(f"{value!r} is not a number")
    return found


def corners(xyxy: Sequence[Any], size: Size) -> Corners:
    """Checks a box and clips it to the frame, since annotation tools let boxes overhang."""
    x1, y1, x2, y2 = numbers(xyxy, 4)
    shown = f"the box from ({x1:g}, {y1:g}) to ({x2:g}, {y2:g})"
    if x2 <= x1 or y2 <= y1:
        raise ValueError(f"{shown} has no area")
    if x2 <= 1 and y2 <= 1:
        raise ValueError(f"{shown} must be in pixels, not fractions of the frame")
    inside = max(x1, 0), max(y1, 0), min(x2, size[0]), min(y2, size[1])
    if inside[2] <= inside[0] or inside[3] <= inside[1]:
        raise ValueError(f"{shown} lies outside the {size[0]}x{size[1]} frame")
    return inside


def extent(points: Sequence[Sequence[Any]]) -> Corners:
    xs, ys = zip(*(numbers(point, 2) for point in points), strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def check_size(width: Any, height: Any, size: Size) -> None:
    """Checks the size that a label file states. Some tools state none, or zero."""
    stated = numbers([width or 0, height or 0])
    if all(stated) and tuple(stated) != size:
        raise ValueError(
            f"is for a frame of {stated[0]:g}x{stated[1]:g}, but the frame is {size[0]}x{size[1]}"
        )


def no_polyps(file: str, size: Size) -> list[Label]:
    return []
