"""Frames that a user of the Python API has decoded or made."""

import math
from collections.abc import Callable, Generator, Iterable, Sized
from threading import Event
from typing import Any

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.pictures.still import Still
from avpdn_stream.video.sources.base import Source


class OwnFrames(Source):
    """Each item is an image, timed by the rate, or a pair of its time in seconds and an image."""

    takes_fps = software_only = True

    def __init__(
        self, items: Iterable[Any], fps: float | None, as_picture: Callable[[Any], Picture]
    ) -> None:
        super().__init__("frames from Python", "none")
        self._items, self._fps, self._as_picture = items, fps, as_picture
        self.interval_s = 1 / fps if fps else self.interval_s
        self.expected_frames = len(items) if isinstance(items, Sized) else None

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        last_s = 0.0
        for index, item in enumerate(self._items):
            if isinstance(item, tuple) and len(item) == 2:
                time_s, image = float(item[0]), item[1]
            elif self._fps:
                time_s, image = index / self._fps, item
            else:
                raise UsageError("frames need Settings(fps=...), or to be pairs of (time_s, image)")
            if index == 0:
                first_s = time_s
            if not last_s <= (time_s := round(time_s - first_s, 6)) < math.inf:
                raise UsageError(f"the time of frame {index} is not finite, or goes back")
            last_s = time_s
            # The pixels are copied, since the caller may fill the same buffer with the next frame.
            picture = self._as_picture(image.clone() if hasattr(image, "clone") else image)
            if isinstance(picture, Still) and not hasattr(image, "clone"):
                picture.pixels = picture.pixels.copy()
            yield Result.of(picture, index, time_s)
