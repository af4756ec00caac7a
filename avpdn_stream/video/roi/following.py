"""Follows the picture area through a video, in which the picture is what moves."""

from collections import deque
from collections.abc import Iterable, Sequence

import numpy as np

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.picture import Picture, whole
from avpdn_stream.video.roi.finding import (
    NOISE,
    THUMBNAIL_SIDE,
    Finding,
    Planes,
    area_of_still,
    distance,
    find_picture,
    thumbnail_of,
)

MOMENTS = 7  # This many different thumbnails are kept to tell what moves.


def differ(first: Planes, second: Planes, finding: Finding) -> bool:
    """Whether much of the picture changed, as it does not while the scope rests or is frozen."""
    return bool((distance(first, second)[finding.region] > NOISE).mean() > 0.3)


def find_moving(planes: Planes, others: Sequence[Planes], frame: Rect) -> Finding | None:
    """The picture among the pixels that differ from at least half of the other thumbnails."""
    changes = np.sort([distance(planes, other) for other in others], 0)
    return find_picture(planes, frame, changes[len(others) // 2])


def survey(thumbnails: Iterable[Planes], frame: Rect) -> list[tuple[Planes, Finding]]:
    """The thumbnails that show a picture and differ from each other, each with its finding."""
    seen: list[tuple[Planes, Finding]] = []
    for planes in thumbnails:
        finding = find_picture(planes, frame)
        if finding and all(differ(planes, other, finding) for other, _ in seen):
            seen.append((planes, finding))
    if len(seen) < 2:
        return seen
    moving = [find_moving(one, [p for p, _ in seen if p is not one], frame) for one, _ in seen]
    if not any(finding and finding.crisp for finding in moving):
        return seen
    return [(planes, finding) for (planes, _), finding in zip(seen, moving, strict=True) if finding]


class PictureArea:
    """The picture area of one video at one frame size, followed over time.

    It grows as soon as picture shows outside it. It shrinks only to a rectangle with crisp edges
    that holds still for several looks, so a dark or blank stretch leaves it alone. Looks
    grow rarer for as long as they show nothing new.
    """

    SHORTEST_WAIT, LONGEST_WAIT = 15, 120  # Waits are counted in frames.
    LONGEST_BLANK_WAIT = 30
    LOOKS_TO_SHRINK = 6
    EARLY_LOOKS_TO_SHRINK = 2  # An area that comes from one frame alone is given up sooner.

    def __init__(self, frame: Rect, preview: Iterable[Planes] = ()) -> None:
        """`preview` comes from frames all over the video, if those can be had in advance."""
        self.whole, seen = frame, survey(preview, frame)
        self._slack = 2.5 * max(frame.width, frame.height) / THUMBNAIL_SIDE
        self._area = consensus([finding.area for _, finding in seen])
        self._moments = deque((planes for planes, _ in seen), MOMENTS)
        self._smaller: list[Rect] = []
        self._settled = len(seen) > 1
        self._wait = self._looks_without_news = 0

    @property
    def current(self) -> Rect:
        return self._area or self.whole

    def wants_look(self) -> bool:
        """Call once per frame."""
        self._wait -= 1
        return self._wait <= 0

    def look(self, planes: Planes) -> None:
        before = self._area, len(self._smaller)
        if finding := self._find(planes):
            self._follow(finding)
        calm = before == (self._area, len(self._smaller))
        looks = self._looks_without_news = self._looks_without_news + 1 if calm else 0
        if self._area is None:
            self._wait = min(1 + looks // 25, self.LONGEST_BLANK_WAIT)
        else:
            self._wait = min(self.SHORTEST_WAIT << min(looks // 4, 8), self.LONGEST_WAIT)

    def _find(self, planes: Planes) -> Finding | None:
        if (alone := find_picture(planes, self.whole)) is None:
            return None
        others = [other for other in self._moments if differ(planes, other, alone)]
        if not self._moments or differ(planes, self._moments[-1], alone):
            self._moments.append(planes)
        return find_moving(planes, others, self.whole) if others else alone

    def _follow(self, finding: Finding) -> None:
        seen = finding.area
        if self._area is None or not self._same(self._area | seen, self._area):
            self._area = seen | (self._area or seen)
        if self._same(seen, self._area):
            self._smaller, self._settled = [], self._settled or len(self._moments) > 1
        elif finding.crisp:
            self._smaller = [area for area in self._smaller if self._same(area, seen)] + [seen]
            early = not self._settled and len(self._moments) > 1
            if len(self._smaller) >= (
                self.EARLY_LOOKS_TO_SHRINK if early else self.LOOKS_TO_SHRINK
            ):
                self._area, self._smaller = consensus(self._smaller), []

    def _same(self, first: Rect, second: Rect) -> bool:
        return all(abs(a - b) <= self._slack for a, b in zip(first, second, strict=True))


def consensus(areas: Sequence[Rect]) -> Rect | None:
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
        self._previewed: list[tuple[Rect, Planes]] = []
        self._followed: PictureArea | None = None

    def preview(self, pictures: Iterable[Picture]) -> None:
        """Lets a video have its true area from the first frame, however it opens."""
        if self.roi == "auto" and not self.stills:
            self._previewed = [(whole(picture), thumbnail_of(picture)) for picture in pictures]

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
            preview = [planes for size, planes in self._previewed if size == frame]
            self._followed = PictureArea(frame, preview)
        if self._followed.wants_look():
            self._followed.look(thumbnail_of(picture))
        return self._followed.current
