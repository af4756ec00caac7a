"""A training picture with everything that must move with its pixels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.picture import resize
from avpdn_stream.datasets.clip import Example
from avpdn_stream.datasets.labels import Label
from avpdn_stream.video.roi import area_of_still

BILINEAR, NEAREST = Image.Resampling.BILINEAR, Image.Resampling.NEAREST
MIN_PIXELS = 16  # less of a polyp than this, left by a crop, gets no box
LIT = 35  # red levels up to this are border or lumen


class Polyp(NamedTuple):
    mask: Image.Image  # 255 on the polyp, and as large as the sample
    name: str
    ignored: bool = False  # The loss takes it neither for a polyp nor for background.

    @property
    def box(self) -> tuple[int, int, int, int] | None:
        return self.mask.getbbox() if self.mask.histogram()[255] >= MIN_PIXELS else None


Picture = tuple[Image.Image, list[Polyp]]


class Sample(NamedTuple):
    image: Image.Image  # RGB
    polyps: list[Polyp]
    origin: Image.Image  # for each pixel, its row in the teacher's table, or 0

    @classmethod
    def blank(cls, side: int) -> "Sample":
        return cls(Image.new("RGB", (side, side)), [], Image.new("I", (side, side)))

    def moved(self, move: Callable[[Image.Image, Image.Resampling], Image.Image]) -> "Sample":
        polyps = [polyp._replace(mask=move(polyp.mask, NEAREST)) for polyp in self.polyps]
        return Sample(move(self.image, BILINEAR), polyps, move(self.origin, NEAREST))

    def resized(self, width: int, height: int) -> "Sample":
        """The pixels are resized by the same rule as in a run."""

        def move(layer: Image.Image, kind: Image.Resampling) -> Image.Image:
            if kind == NEAREST:
                return layer.resize((width, height), kind)
            return Image.fromarray(resize(np.asarray(layer), width, height))

        return self.moved(move)

    def lay(self, other: "Sample", corner: tuple[int, int], opacity: Image.Image | None) -> None:
        """Puts the other sample on top of this one."""
        self.image.paste(other.image, corner, opacity)
        solid = opacity and opacity.point(lambda level: 255 * (level > 127))
        self.origin.paste(other.origin, corner, solid)
        for polyp in other.polyps:
            self.polyps.append(polyp._replace(mask=Image.new("L", self.image.size)))
            self.polyps[-1].mask.paste(polyp.mask, corner)


def load_picture(example: Example, side: int) -> Picture:
    """The example's picture area, resized to a square as it would be in a run."""
    still = example.still()
    area, labels = area_of_still(still), example.labels(still.size)
    polyps = [Polyp(_mask(label, area, side), label.name, label.ignored) for label in labels]
    return Image.fromarray(still.crop_and_resize(area, side, side)), polyps


def _mask(label: Label, area: Rect, side: int) -> Image.Image:
    """A box stands for the ellipse within it, whose own box stays tight when it is turned."""
    mask = Image.new("L", (area.width, area.height))
    x1, y1, x2, y2 = (
        round(edge - start) for edge, start in zip(label.xyxy, area[:2] * 2, strict=True)
    )
    if label.outline is None:
        ImageDraw.Draw(mask).ellipse((x1, y1, max(x1, x2 - 1), max(y1, y2 - 1)), 255)
    else:
        mask.paste(Image.fromarray(label.outline), (x1, y1))
    return mask.resize((side, side), NEAREST)


@contextmanager
def seeded(*numbers: int) -> Iterator[None]:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(hash(numbers))
        yield


def uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def chance(probability: float) -> bool:
    return uniform(0, 1) < probability
