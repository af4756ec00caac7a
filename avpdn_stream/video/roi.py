"""Finds the endoscope's picture among borders, text panels and insets.

Screen furniture is drawn in flat colours and tissue is not. The picture is the largest solid region
that differs from the screen's flat colours.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.picture import Picture, on_host, whole

THUMBNAIL_WIDTH = 192  # the sizes below are in a thumbnail's pixels
TEXT_HEIGHT = 5  # anything thinner is text or a line
FLAT_SHARE = 0.015  # of the screen, for a flat colour to count as furniture
DISTINCT = 14  # levels between tissue and furniture
CRISP = 36  # levels that make a step at the picture's edge


class Finding(NamedTuple):
    area: Rect  # in pixels of the whole frame
    crisp: bool  # it ends in a step on all four sides, so shadow has not eaten into it


def thumbnail_size(width: int, height: int) -> tuple[int, int]:
    scale = THUMBNAIL_WIDTH / max(width, height)
    return max(2, round(width * scale)), max(2, round(height * scale))


def find_picture(thumbnail: Pixels, width: int, height: int) -> Finding | None:
    """The picture in a `width` by `height` frame, or None if it is dark, blank or a test card."""
    planes = np.moveaxis(thumbnail, 2, 0).astype(np.int16, order="C")
    contrast, lit = np.full(planes.shape[1:], 255, np.int16), np.ones(planes.shape[1:], bool)
    for colour in _furniture_colours(planes):
        difference = planes - colour[:, None, None]
        distance = np.abs(difference).max(0)
        contrast = np.minimum(contrast, distance)
        # Deep shadow is as dark as the border, but still red.
        lit &= (distance > DISTINCT) | (difference[0] - difference[2] > 4)
    solid = ndimage.maximum_filter(ndimage.minimum_filter(lit, TEXT_HEIGHT), TEXT_HEIGHT)
    regions, count = ndimage.label(solid)
    if not count:
        return None
    region = regions == 1 + np.bincount(regions.ravel())[1:].argmax()
    (x1, x2), (y1, y2) = _extent(region.sum(0)), _extent(region.sum(1))
    if region.mean() < 0.08 or not 0.4 < (x2 - x1) / (y2 - y1) < 2.5:
        return None
    inside = contrast[y1:y2, x1:x2]
    rims = (inside[:, 1], inside[1], inside[:, -2], inside[-2])
    crisp = all((rim > CRISP).mean() > 0.2 for rim in rims)
    rows, columns = region.shape
    x1, x2 = (round(x * width / columns) for x in (x1, x2))
    y1, y2 = (round(y * height / rows) for y in (y1, y2))
    area = Rect(x1, y1, x2, y2).on_even_pixels(width, height)
    return Finding(area, crisp) if area.size else None


def _furniture_colours(planes: NDArray[np.int16]) -> list[NDArray[np.int16]]:
    """Black, and each colour that lies flat over a good part of the screen and is not tissue's."""
    corner = planes[:, :-1, :-1]
    slope = np.maximum(np.abs(planes[:, 1:, :-1] - corner), np.abs(planes[:, :-1, 1:] - corner))
    red, green, blue = corner
    tissue = (red > green + 4) & (red > blue + 4) & (green > 8)
    glare = (red > 215) & (green > 200) & (blue > 140)
    if glare[[0, 0, -1, -1], [0, -1, 0, -1]].sum() < 2:  # else the screen itself is white
        tissue |= glare
    flat = corner[:, (slope.max(0) <= 1) & ~tissue]  # [3, pixels]
    colours = [np.zeros(3, np.int16)]
    while flat.shape[1] > FLAT_SHARE * red.size:
        bins = (flat[0] >> 3 << 10) | (flat[1] >> 3 << 5) | (flat[2] >> 3)
        colour = flat[:, bins == np.bincount(bins).argmax()].mean(1).round().astype(np.int16)
        alike = np.abs(flat - colour[:, None]).max(0) <= 7
        if alike.sum() < FLAT_SHARE * red.size:
            break
        colours.append(colour)
        flat = flat[:, ~alike]
    return colours


def _extent(filled: NDArray[np.intp]) -> tuple[int, int]:
    """The span of well-filled rows or columns. It leaves out labels that touch the picture."""
    kept = np.flatnonzero(filled > 0.15 * filled.max())
    return int(kept[0]), int(kept[-1]) + 1


def look_for_area(picture: Picture) -> Finding | None:
    size = picture.width, picture.height
    thumbnail = picture.crop_and_resize(whole(picture), *thumbnail_size(*size))
    return find_picture(on_host(thumbnail), *size)


def area_of_still(picture: Picture) -> Rect:
    finding = look_for_area(picture)
    return finding.area if finding else whole(picture)


class PictureArea:
    """The picture area of one video at one frame size, followed over time.

    It grows as soon as picture shows outside it. It shrinks only to a rectangle with crisp edges
    that holds still for several looks, so a dark or blank stretch leaves it alone.
    """

    FRAMES_PER_LOOK = 15
    LOOKS_TO_SHRINK = 6

    def __init__(self, width: int, height: int, preview: Sequence[Finding] = ()) -> None:
        """`preview` is from frames spread over the video, where those can be had in advance."""
        self.whole = Rect(0, 0, width, height)
        self._slack = 2.5 * max(width, height) / THUMBNAIL_WIDTH
        self._area = _consensus([finding.area for finding in preview])
        self._smaller: list[Rect] = []
        self._wait = 0

    @property
    def current(self) -> Rect:
        return self._area or self.whole

    def wants_look(self) -> bool:
        """Call once per frame."""
        self._wait -= 1
        return self._wait <= 0

    def update(self, finding: Finding | None) -> None:
        if finding is not None:
            self._follow(finding)
        self._wait = self.FRAMES_PER_LOOK if self._area else 1

    def _follow(self, finding: Finding) -> None:
        seen = finding.area
        if self._area is None or not self._same(self._area | seen, self._area):
            self._area = seen | (self._area or seen)
        if self._same(seen, self._area):
            self._smaller = []
        elif finding.crisp:
            self._smaller = [area for area in self._smaller if self._same(area, seen)] + [seen]
            if len(self._smaller) == self.LOOKS_TO_SHRINK:
                self._area, self._smaller = _consensus(self._smaller), []

    def _same(self, first: Rect, second: Rect) -> bool:
        return all(abs(a - b) <= self._slack for a, b in zip(first, second, strict=True))


def _consensus(areas: Sequence[Rect]) -> Rect | None:
    """The union of the areas that resemble the most typical one."""
    if not areas:
        return None
    typical = union = max(areas, key=lambda area: sum(map(area.iou, areas)))
    for area in areas:
        if typical.iou(area) > 0.75:
            union |= area
    return union


class AreaChooser:
    def __init__(self, roi: str, *, stills: bool) -> None:
        self.roi, self.stills = roi, stills
        self.fixed = None if roi in ("auto", "full") else Rect(*map(int, roi.split(",")))
        if self.fixed is not None and min(self.fixed.width, self.fixed.height) < 2:
            raise UsageError(f"roi {roi} is empty: it is X1,Y1,X2,Y2, not a corner and a size")
        self._previewed: list[tuple[Rect, Finding]] = []
        self._followed: PictureArea | None = None

    def preview(self, pictures: Iterable[Picture]) -> None:
        """Lets a video have its true area from the first frame, however it opens."""
        if self.roi == "auto" and not self.stills:
            findings = ((whole(picture), look_for_area(picture)) for picture in pictures)
            self._previewed = [(frame, finding) for frame, finding in findings if finding]

    def check(self, frame: Rect) -> Rect:
        """The fixed area, as far as it lies in this frame."""
        area = frame if self.fixed is None else self.fixed & frame
        if self.fixed is not None and min(area.width, area.height) < 2:
            raise UsageError(f"roi {self.roi} lies outside the {frame.width}x{frame.height} frame")
        return area

    def area_of(self, picture: Picture) -> Rect:
        """Call once for each picture, in order."""
        frame = whole(picture)
        if self.roi != "auto":
            return self.check(frame)
        if self.stills:
            return area_of_still(picture)
        if self._followed is None or self._followed.whole != frame:
            preview = [finding for size, finding in self._previewed if size == frame]
            self._followed = PictureArea(frame.width, frame.height, preview)
        if self._followed.wants_look():
            self._followed.update(look_for_area(picture))
        return self._followed.current
