"""Cuts a frame down to the endoscope's main optical field, with nothing that names a patient."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.picture import Picture, on_host, whole
from avpdn_stream.core.records import Result
from avpdn_stream.render import furniture
from avpdn_stream.video.roi.finding import (
    DISTINCT,
    NOISE,
    Finding,
    Planes,
    distance,
    find_picture,
    thumbnail_of,
)
from avpdn_stream.video.roi.following import consensus, survey

type Corners = tuple[float, float, float, float]


@dataclass(frozen=True, slots=True)
class SafePicture:
    """A picture that may be shown to others. No box is drawn on it."""

    result: Result  # It has no pixels, and its boxes are in pixels of the whole frame.
    area: Rect  # The part of the frame that is shown.
    pixels: Pixels  # That part at the frame's own scale, as [area.height, area.width, RGB].
    pixel_aspect: float = 1.0  # The width of a pixel over its height.

    def locate(self, xyxy: Corners) -> Corners | None:
        """A box of the frame in this picture's pixels, clipped. None if it lies outside."""
        left, top, right, bottom = self.area
        x1, x2 = (min(max(x, left), right) - left for x in xyxy[::2])
        y1, y2 = (min(max(y, top), bottom) - top for y in xyxy[1::2])
        return (x1, y1, x2, y2) if x1 < x2 and y1 < y2 else None


@dataclass(frozen=True, slots=True)
class Withheld:
    """Stands in for a picture that must not be shown."""

    result: Result
    reason: str  # A sentence for the reader, such as "The frame is from outside the body."


class Mask:
    """Which part of a frame is the optical field, and which pixels of that part are kept."""

    def __init__(self, area: Rect, kept: NDArray[np.bool_]) -> None:
        self.area, self.kept = area, kept  # `kept` is stretched over the area.

    @cached_property
    def _at_full_size(self) -> NDArray[np.uint8]:
        size = self.area.width, self.area.height
        return np.asarray(
            cv2.resize(self.kept.view(np.uint8), size, None, 0, 0, cv2.INTER_NEAREST_EXACT)
        )

    def __and__(self, other: "Mask") -> "Mask":
        """Both must be of one area."""
        return self if other is self else Mask(self.area, self.kept & other.kept)

    def apply(self, result: Result, pixel_aspect: float) -> SafePicture:
        pixels = on_host(
            result.picture.crop_and_resize(self.area, self.area.width, self.area.height)
        )
        pixels = np.asarray(cv2.copyTo(pixels, self._at_full_size))
        return SafePicture(result.without_pixels(), self.area, pixels, pixel_aspect)


def view_of(picture: Picture, area: Rect) -> Pixels:
    return on_host(picture.crop_and_resize(area, *furniture.view_size(area)))


def _field(views: Sequence[Pixels], findings: Sequence[Finding], frame: Rect, area: Rect) -> Mask:
    region = np.any([finding.region for finding in findings], 0).view(np.uint8)
    height, width, _ = views[0].shape
    across, down = region.shape[1] / frame.width, len(region) / frame.height
    to_thumbnail = np.array(
        [
            [across * area.width / width, 0, across * area.x1 - 0.5],
            [0, down * area.height / height, down * area.y1 - 0.5],
        ]
    )
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    rough = cv2.warpAffine(region, to_thumbnail, (width, height), None, flags, cv2.BORDER_REPLICATE)
    kept = furniture.optical_field(views, rough > 0)
    # The area is only as exact as the thumbnail, so its rim may hold a sliver of a panel.
    margin = round(1 / to_thumbnail[0, 0])
    left, top, right, bottom = (margin * (a != b) for a, b in zip(area, frame, strict=True))
    kept[:top] = kept[height - bottom :] = kept[:, :left] = kept[:, width - right :] = False
    return Mask(area, kept)


def _cleared(field: Mask, view: Pixels) -> NDArray[np.bool_]:
    text = furniture.writing(view)
    return field.kept & ~text & ~furniture.insets(view, field.kept, text)


@dataclass(frozen=True)
class Layout:
    """What stands still on a video's screen, learnt from frames in which the picture differs."""

    field: Mask
    kept: NDArray[np.bool_]  # It is the field without whatever stands on it.
    usual: Planes  # A thumbnail of the screen.
    around: NDArray[np.bool_]  # The pixels of that thumbnail that never show the picture.

    @classmethod
    def learn(cls, pictures: Sequence[Picture]) -> "Layout | None":
        """The pictures have one size. None if fewer than two of them differ."""
        frame, thumbnails = whole(pictures[0]), list(map(thumbnail_of, pictures))
        seen = survey(thumbnails, frame)
        if (area := consensus([finding.area for _, finding in seen])) is None:
            return None
        alike = {id(planes): finding for planes, finding in seen if finding.area.iou(area) > 0.6}
        if len(alike) < 2:
            return None
        pairs = [
            (p, planes)
            for p, planes in zip(pictures, thumbnails, strict=True)
            if id(planes) in alike
        ]
        views, findings = [view_of(picture, area) for picture, _ in pairs], list(alike.values())
        field = _field(views, findings, frame, area)
        # Tissue blurs away in the mean, which brings out even faint writing.
        mean = (np.add.reduce(views, dtype=np.uint16) // len(views)).astype(np.uint8)
        kept = _cleared(field, mean) & ~furniture.standing_edges(views)
        return cls(field, kept, pairs[0][1], ~np.any([each.region for each in findings], 0))

    def fits(self, planes: Planes, alone: Finding) -> bool:
        """Whether a frame has this layout, and not one that the recording changed to."""
        area = self.field.area
        if alone.crisp and (alone.area & area).size < 0.8 * area.size:
            return False
        changed = distance(planes, self.usual)[self.around] > DISTINCT
        return bool(np.count_nonzero(changed) <= 0.5 * changed.size)


class Masker:
    """Makes the masks of one recording's frames, or of stills."""

    def __init__(self, samples: Iterable[Picture] = ()) -> None:
        """`samples` are frames from all over a video. Stills have none."""
        by_size: dict[Rect, list[Picture]] = {}
        for picture in samples:
            by_size.setdefault(whole(picture), []).append(picture)
        self._layouts = {frame: Layout.learn(pictures) for frame, pictures in by_size.items()}

    def mask_of(self, picture: Picture) -> Mask | None:
        """None if the optical field cannot be told from the rest of the screen."""
        frame, planes = whole(picture), thumbnail_of(picture)
        layout, alone = self._layouts.get(frame), find_picture(planes, frame)
        if layout and (alone is None or layout.fits(planes, alone)):
            area = layout.field.area
            return Mask(area, layout.kept & _cleared(layout.field, view_of(picture, area)))
        if alone is None:
            return None
        view = view_of(picture, alone.area)
        return Mask(alone.area, _cleared(_field([view], [alone], frame, alone.area), view))


class AlreadyMasked(Masker):
    """For a shared copy, whose black patches a second masking would take for insets."""

    def mask_of(self, picture: Picture) -> Mask | None:
        lit = thumbnail_of(picture).max(0) > NOISE
        x, y, width, height = cv2.boundingRect(lit.view(np.uint8))
        scale = np.tile((picture.width / lit.shape[1], picture.height / len(lit)), 2)
        area = Rect(*map(round, (x, y, x + width, y + height) * scale))
        area = area.on_even_pixels(picture.width, picture.height)
        return Mask(area, np.ones((1, 1), bool)) if area.size else None
