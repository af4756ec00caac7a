"""Finds the endoscope's picture among borders, text panels and insets.

Screen furniture is drawn in flat colours and tissue is not. The picture is the largest solid region
that differs from the screen's flat colours.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.picture import Picture, on_host, whole

THUMBNAIL_WIDTH = 192  # The search runs on a thumbnail, whose longer side has this many pixels.
FLAT_SHARE = 0.015  # A flat colour that covers this share of the screen is furniture.
DISTINCT = 14  # Tissue differs from furniture by more than this many levels.
CRISP = 36  # A step of this many levels is the picture's edge.
_TEXT_BRUSH = np.ones((5, 5), np.uint8)  # Anything thinner is text or a line.


class Finding(NamedTuple):
    area: Rect  # It is in pixels of the whole frame.
    crisp: bool  # It ends in a step on all four sides, so shadow has not eaten into it.


def thumbnail_size(width: int, height: int) -> tuple[int, int]:
    scale = THUMBNAIL_WIDTH / max(width, height)
    return max(2, round(width * scale)), max(2, round(height * scale))


def find_picture(thumbnail: Pixels, width: int, height: int) -> Finding | None:
    """The picture in a `width` by `height` frame, or None if it is dark, blank or a test card."""
    planes = np.ascontiguousarray(thumbnail.transpose(2, 0, 1))
    warmth = planes[0].astype(np.int16) - planes[2]
    contrast, lit = planes.max(0), warmth > 4  # Deep shadow is as dark as the border, but red.
    lit |= contrast > DISTINCT
    for colour in _furniture_colours(planes):
        distance = _distance(planes, colour)
        contrast = np.minimum(contrast, distance)
        lit &= (distance > DISTINCT) | (warmth > colour[0] - colour[2] + 4)
    solid = cv2.morphologyEx(lit.view(np.uint8), cv2.MORPH_OPEN, _TEXT_BRUSH)
    count, regions = cv2.connectedComponents(solid, connectivity=4, ltype=cv2.CV_16U)
    if count == 1:
        return None
    labels = regions.ravel().astype(np.uint16, copy=False)
    region = solid if count == 2 else regions == 1 + np.bincount(labels)[1:].argmax()
    (x1, x2), (y1, y2) = (_extent(region.sum(axis, np.uint8)) for axis in (0, 1))
    if np.count_nonzero(region) < 0.08 * region.size or not 0.4 < (x2 - x1) / (y2 - y1) < 2.5:
        return None
    inside = contrast[y1:y2, x1:x2]
    rims = (inside[:, 1], inside[1], inside[:, -2], inside[-2])
    crisp = all(np.count_nonzero(rim > CRISP) > 0.2 * len(rim) for rim in rims)
    rows, columns = region.shape
    x1, x2 = (round(x * width / columns) for x in (x1, x2))
    y1, y2 = (round(y * height / rows) for y in (y1, y2))
    area = Rect(x1, y1, x2, y2).on_even_pixels(width, height)
    return Finding(area, crisp) if area.size else None


def _distance(planes: Pixels, colour: Sequence[int]) -> Pixels:
    """The largest difference from that colour in any channel."""
    levels = np.array(colour, np.uint8)[:, None, None]
    return (np.maximum(planes, levels) - np.minimum(planes, levels)).max(0)


def _furniture_colours(planes: Pixels) -> Iterator[list[int]]:
    """Each colour that lies flat over a good part of the screen, and is not that of tissue."""
    corner = planes[:, :-1, :-1]
    red, green, blue = corner
    tissue = (red > cv2.add(np.maximum(green, blue), 4)) & (green > 8)
    glare = (red > 215) & (green > 200) & (blue > 140)
    if glare[[0, 0, -1, -1], [0, -1, 0, -1]].sum() < 2:  # Otherwise the screen itself is white.
        tissue |= glare
    stacked = planes.reshape(-1, planes.shape[2])
    down, across = (cv2.absdiff(stacked, np.roll(stacked, -1, axis)) for axis in (0, 1))
    slope = np.maximum(down, across).reshape(planes.shape).max(0)[:-1, :-1]
    chosen, least = (slope <= 1) & ~tissue, FLAT_SHARE * red.size
    flat = np.stack([plane[chosen] for plane in corner])  # [3, pixels]
    while flat.shape[1] > least:
        bins = (flat >> 3).astype(np.uint16)
        bins = bins[0] << 10 | bins[1] << 5 | bins[2]
        colour = flat.compress(bins == np.bincount(bins).argmax(), 1).mean(1).round().astype(int)
        alike = _distance(flat[:, None], colour.tolist())[0] <= 7
        if np.count_nonzero(alike) < least:
            break
        if colour.any():
            yield colour.tolist()
        flat = flat.compress(~alike, 1)


def _extent(filled: NDArray[np.uint8]) -> tuple[int, int]:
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
    that holds still for several looks, so a dark or blank stretch leaves it alone. Looks
    grow rarer for as long as they show nothing new.
    """

    SHORTEST_WAIT, LONGEST_WAIT = 15, 120  # Waits are counted in frames.
    LONGEST_BLANK_WAIT = 30
    LOOKS_TO_SHRINK = 6

    def __init__(self, width: int, height: int, preview: Sequence[Finding] = ()) -> None:
        """`preview` comes from frames all over the video, if those can be had in advance."""
        self.whole = Rect(0, 0, width, height)
        self._slack = 2.5 * max(width, height) / THUMBNAIL_WIDTH
        self._area = _consensus([finding.area for finding in preview])
        self._smaller: list[Rect] = []
        self._wait = self._looks_without_news = 0

    @property
    def current(self) -> Rect:
        return self._area or self.whole

    def wants_look(self) -> bool:
        """Call once per frame."""
        self._wait -= 1
        return self._wait <= 0

    def update(self, finding: Finding | None) -> None:
        before = self._area, len(self._smaller)
        if finding is not None:
            self._follow(finding)
        calm = before == (self._area, len(self._smaller))
        looks = self._looks_without_news = self._looks_without_news + 1 if calm else 0
        if self._area is None:
            self._wait = min(1 + looks // 25, self.LONGEST_BLANK_WAIT)
        else:
            self._wait = min(self.SHORTEST_WAIT << min(looks // 4, 8), self.LONGEST_WAIT)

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
