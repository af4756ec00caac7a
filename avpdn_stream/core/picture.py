"""A decoded picture, and the one rule by which pictures are resized for the model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Protocol

import cv2
import numpy as np

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.errors import UsageError

if TYPE_CHECKING:
    from torch import Tensor

type AnyPixels = Pixels | Tensor  # A frame that was decoded on a GPU stays a tensor.


class Picture(Protocol):
    """Its pixels are converted only when, and as far as, they are asked for."""

    width: int  # Both sides are those of the upright picture.
    height: int

    def crop_and_resize(self, area: Rect, width: int, height: int) -> AnyPixels:
        """That area of the upright picture as RGB, resized in the steps of `resize_steps`."""


class NoPicture:
    """Stands in for the picture of a result that was stored, or was kept without its pixels."""

    width = height = 0

    def crop_and_resize(self, area: Rect, width: int, height: int) -> AnyPixels:
        raise UsageError("results carry pixels only from Pipeline(..., pixels=True)")


def resize_steps(size: tuple[int, int], target: tuple[int, int]) -> Iterator[tuple[int, int]]:
    """The sizes of successive bilinear resizes: each side is halved while it is twice its target.

    Halving averages every pixel in, so it antialiases, in a fifth of the time of a wide filter.
    """
    while size != target:
        width, height = (n // 2 if n >= 2 * end else n for n, end in zip(size, target, strict=True))
        size = target if (width, height) == size else (width, height)
        yield size


def resize(pixels: Pixels, width: int, height: int) -> Pixels:
    for size in resize_steps((pixels.shape[1], pixels.shape[0]), (width, height)):
        pixels = cv2.resize(pixels, size)  # type: ignore[assignment]
    return np.ascontiguousarray(pixels)


def whole(picture: Picture) -> Rect:
    return Rect(0, 0, picture.width, picture.height)


def on_host(pixels: AnyPixels) -> Pixels:
    return pixels if isinstance(pixels, np.ndarray) else pixels.cpu().numpy()
