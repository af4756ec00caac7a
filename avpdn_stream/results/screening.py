"""Decides whether others may see a frame, and masks it if so."""

import logging
import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal

import numpy as np

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.installation import find_weights
from avpdn_stream.core.picture import Picture, on_host
from avpdn_stream.core.records import Result
from avpdn_stream.detector import Detector
from avpdn_stream.model.weights import Weights
from avpdn_stream.render.masking import Mask, Masker, SafePicture, Withheld
from avpdn_stream.settings import ModelSettings

OUTSIDE = "The frame is from outside the body."
BLANK = "The frame shows no picture."
DOUBTFUL = "The frame may be from outside the body."
NO_FIELD = "The endoscope's picture could not be told from the rest of the screen."

NEAR_S = 2.0  # An `inside` that is this near another scene is not taken on trust.
EVEN, LIKELY, SURELY = 0.5, 0.75, 0.9  # These are probabilities of `inside`.
STRIDE_S = 0.3  # In a run of consecutive frames, writing is looked for this often.

log = logging.getLogger(__name__)


@cache
def scene_detector() -> Detector | None:
    """The default weights, if they can tell the room from the colon."""
    try:
        if Weights.open(find_weights(None)).info.architecture.scene_head:
            return Detector(ModelSettings(device="cpu"))
    except AvpdnError as error:
        log.warning("pictures in doubt are left out or cut down: %s", error)
    return None


def chance_of_inside(picture: Picture, area: Rect) -> float | None:
    if (detector := scene_detector()) is None:
        return None
    side = detector.input_size
    scores = detector.examine(on_host(picture.crop_and_resize(area, side, side))).scene_scores
    return scores[0] if scores else None


def has_colours_of_tissue(picture: Picture, area: Rect) -> bool:
    """Nearly all of a colon in white light is red or orange, its shadows too. A room is not."""
    pixels = on_host(picture.crop_and_resize(area, 32, 32))[4:-4, 4:-4]
    red, green, blue = pixels.transpose(2, 0, 1).astype(np.float32)
    return bool(((red > 1.1 * green) & (red > 1.1 * blue)).mean() > 0.85)


def close_up(picture: SafePicture) -> SafePicture:
    """Only the boxes and what is right around them, or the middle if there are none."""
    width, height = picture.area.width, picture.area.height
    boxes = [xyxy for box in picture.result.boxes if (xyxy := picture.locate(box.xyxy))]
    corners = np.reshape(boxes or (0.4 * width, 0.4 * height, 0.6 * width, 0.6 * height), (-1, 2))
    margin = 0.12 * max(width, height)
    around = np.concatenate([corners.min(0) - margin, corners.max(0) + margin])
    x1, y1, x2, y2 = Rect(*map(round, around.tolist())) & Rect(0, 0, width, height)
    left, top, *_ = picture.area
    area = Rect(left + x1, top + y1, left + x2, top + y2)
    return replace(picture, area=area, pixels=picture.pixels[y1:y2, x1:x2].copy())


class Screening:
    """It serves one recording, or any number of stills."""

    def __init__(
        self, masker: Masker, away_s: Sequence[float] = (), pixel_aspect: float = 1.0
    ) -> None:
        """`away_s` holds the times of the frames that the run did not call `inside`, in order."""
        self._masker, self._away_s, self._pixel_aspect = masker, away_s, pixel_aspect
        self._latest: tuple[float, Mask | None] = -math.inf, None

    def screen(self, results: Iterable[Result]) -> Iterator[SafePicture | Withheld]:
        """One for each result. They carry their pictures, and are in the order of their frames."""
        for group in _groups(results):
            judged = self._judge_together([r for r in group if r.scene in ("inside", None)])
            for result in group:
                if result.scene in ("inside", None):
                    yield next(judged)
                else:
                    reason = OUTSIDE if result.scene == "outside" else BLANK
                    yield Withheld(result.without_pixels(), reason)

    def _judge_together(self, group: list[Result]) -> Iterator[SafePicture | Withheld]:
        """Well inside the body, a second look at both ends of a group does for all its frames."""
        masks = list(self._masks(group))
        trusted = len(group) > 2 and all(map(self._is_vouched_for, group))
        trusted = trusted and all(self._extent(group[n], masks[n]) == "field" for n in (0, -1))
        for result, mask in zip(group, masks, strict=True):
            extent = "field" if trusted else self._extent(result, mask)
            if mask is None or not mask.kept.any():
                yield Withheld(result.without_pixels(), NO_FIELD)
            elif extent is None:
                yield Withheld(result.without_pixels(), DOUBTFUL)
            else:
                picture = mask.apply(result, self._pixel_aspect)
                yield picture if extent == "field" else close_up(picture)

    def _masks(self, group: list[Result]) -> Iterator[Mask | None]:
        """Frames close in time share a mask, which hides whatever either end of them shows."""
        mask_of = self._masker.mask_of
        (latest_s, first), last = self._latest, mask_of(group[-1].picture)
        self._latest = group[-1].time_s or 0.0, last
        if len(group) == 1:
            yield last
            return
        if (group[0].time_s or 0) - latest_s > STRIDE_S / 3:
            first = mask_of(group[0].picture)
        if (
            first
            and last
            and first.area == last.area
            and len({(r.width, r.height) for r in group}) == 1
        ):
            yield from [first & last] * len(group)
        else:
            yield from (mask_of(result.picture) for result in group)

    def _extent(self, result: Result, mask: Mask | None) -> Literal["field", "close-up"] | None:
        """How much of a frame may be shown.

        A run counts doubt as `inside`, since it must hide no polyp. Here doubt must hide a face.
        """
        if mask is None:
            return None
        tissue = has_colours_of_tissue(result.picture, mask.area)
        if (chance := chance_of_inside(result.picture, mask.area)) is None:
            if not tissue or self._near_exit(result):
                return None
            return "field" if result.scene else "close-up"
        needed = SURELY if not tissue else EVEN if self._is_vouched_for(result) else LIKELY
        return "field" if chance >= needed else None

    def _is_vouched_for(self, result: Result) -> bool:
        """Whether the run called this frame of a video `inside`, and all those around it too."""
        in_video = result.time_s is not None
        return in_video and result.scene == "inside" and not self._near_exit(result)

    def _near_exit(self, result: Result) -> bool:
        time_s = result.time_s or 0.0
        index = bisect_left(self._away_s, time_s - NEAR_S)
        return index < len(self._away_s) and self._away_s[index] <= time_s + NEAR_S


def _groups(results: Iterable[Result]) -> Iterator[list[Result]]:
    """Runs of frames that span at most `STRIDE_S`. A still is a group of its own."""
    group: list[Result] = []
    for result in results:
        if group and (
            result.time_s is None
            or result.time_s - (group[0].time_s or 0) > STRIDE_S
            or len(group) == 20
        ):
            yield group
            group = []
        group.append(result)
    if group:
        yield group
