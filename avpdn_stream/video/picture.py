"""What every decoder hands on: a frame whose pixels are converted only as far as needed."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

import numpy as np

from avpdn_stream.video.geometry import Pixels, Rect
from avpdn_stream.video.picture_area import Finding, find_picture, thumbnail_size

if TYPE_CHECKING:
    from torch import Tensor

AnyPixels: TypeAlias = "Pixels | Tensor"  # a tensor when the frame was decoded on a GPU


class Picture(Protocol):
    width: int  # upright
    height: int

    def stretch(self, area: Rect, width: int, height: int) -> AnyPixels:
        """That area of the upright frame as RGB, stretched with an antialiased bilinear filter."""


@dataclass(frozen=True, slots=True)
class Frame:
    picture: Picture
    index: int
    time_s: float | None
    file: str | None = None
    arrived: float | None = None  # on the monotonic clock, for a live frame


def whole(picture: Picture) -> Rect:
    return Rect(0, 0, picture.width, picture.height)


def on_host(pixels: AnyPixels) -> Pixels:
    return pixels if isinstance(pixels, np.ndarray) else pixels.cpu().numpy()


def look_for_area(picture: Picture) -> Finding | None:
    thumbnail = picture.stretch(whole(picture), *thumbnail_size(picture.width, picture.height))
    return find_picture(on_host(thumbnail), picture.width, picture.height)


def area_of_still(picture: Picture) -> Rect:
    finding = look_for_area(picture)
    return finding.area if finding else whole(picture)
