"""A training picture with everything that must move with its pixels."""

from collections.abc import Callable
from typing import NamedTuple

from PIL import Image, ImageDraw

from avpdn_stream.datasets.clip import Example
from avpdn_stream.datasets.labels import Label
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.picture import area_of_still

BILINEAR, NEAREST = Image.Resampling.BILINEAR, Image.Resampling.NEAREST
MIN_PIXELS = 16  # less of a polyp than this, left by a crop, gets no box
LIT = 35  # red levels up to this are border or lumen


class Polyp(NamedTuple):
    mask: Image.Image  # 255 on the polyp, and as large as the scene
    name: str

    @property
    def box(self) -> tuple[int, int, int, int] | None:
        return self.mask.getbbox() if self.mask.histogram()[255] >= MIN_PIXELS else None


Picture = tuple[Image.Image, list[Polyp]]


class Scene(NamedTuple):
    image: Image.Image  # RGB
    polyps: list[Polyp]
    origin: Image.Image  # for each pixel, its row in the teacher's table, or 0

    @classmethod
    def blank(cls, side: int) -> "Scene":
        return cls(Image.new("RGB", (side, side)), [], Image.new("I", (side, side)))

    def moved(self, move: Callable[[Image.Image, Image.Resampling], Image.Image]) -> "Scene":
        polyps = [Polyp(move(mask, NEAREST), name) for mask, name in self.polyps]
        return Scene(move(self.image, BILINEAR), polyps, move(self.origin, NEAREST))

    def lay(self, other: "Scene", corner: tuple[int, int], opacity: Image.Image | None) -> None:
        """Puts the other scene on top of this one."""
        self.image.paste(other.image, corner, opacity)
        solid = opacity and opacity.point(lambda level: 255 * (level > 127))
        self.origin.paste(other.origin, corner, solid)
        for mask, name in other.polyps:
            self.polyps.append(Polyp(Image.new("L", self.image.size), name))
            self.polyps[-1].mask.paste(mask, corner)


def load_picture(example: Example, side: int) -> Picture:
    """The example's picture area, stretched to a square as it would be in a run."""
    still = example.still()
    area, labels = area_of_still(still), example.labels(still.image.size)
    polyps = [Polyp(_mask(label, area, side), label.name) for label in labels]
    return Image.fromarray(still.stretch(area, side, side)), polyps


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
