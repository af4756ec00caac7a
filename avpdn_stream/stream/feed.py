"""One named source in a run, with its counts and its state."""

import logging
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avpdn_stream.stream.tracking import Tracker
from avpdn_stream.video.area_choice import AreaChooser
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.picture import AnyPixels, Frame, on_host
from avpdn_stream.video.selection import Selection
from avpdn_stream.video.source import Source

QUIET_S = 1.2  # without a result, before a feed has no signal
FROZEN_S = 2.0
# A starved encoder makes the blocks of a repeated picture pulse, by less than these levels.
FROZEN_MEAN, FROZEN_PEAK = 1.2, 12

LIVE, FROZEN, NO_SIGNAL = "live", "frozen", "no signal"

log = logging.getLogger(__name__)


@dataclass(eq=False)
class Feed:
    name: str
    source: Source
    areas: AreaChooser
    tracker: Tracker
    selection: Selection
    read: int = 0  # by the feed's own thread
    discarded: int = 0  # under the inbox's lock
    processed: int = 0  # this and the rest by the caller's thread
    frames_with_boxes: int = 0
    detections: int = 0
    not_annotated: int = 0
    error: str | None = None  # what ended this feed while others went on
    newest_time_s: float = 0.0
    read_to_end: bool = False
    frozen: bool = False
    last_frame_unix_s: float = 0.0
    _complaint: str | None = None
    _recent: deque[float] = field(default_factory=lambda: deque(maxlen=50))
    _unchanged: tuple[NDArray[np.int16], float] | None = None  # a picture, and since when

    @property
    def expected_frames(self) -> int | None:
        frames = self.source.expected_frames
        return frames and self.selection.count(frames, self.source.interval_s)

    @property
    def decoded(self) -> int:
        return self.read + self.source.skipped

    @property
    def dropped(self) -> int:
        return self.discarded + self.source.skipped

    @property
    def status(self) -> str:
        """How this feed's results stand once the run is over."""
        if self.error:
            return "failed"
        # Stopping a live feed is its normal end.
        if not (self.source.live or (self.read_to_end and self.processed == self.read)):
            return "interrupted"
        return "damaged" if self.source.damage else "complete"

    @property
    def quiet_s(self) -> float:
        """Since the last result: what counts is that the feed is examined, not just received."""
        return time.monotonic() - self._recent[-1] if self._recent else float("inf")

    @property
    def state(self) -> str:
        return NO_SIGNAL if self.quiet_s > QUIET_S else FROZEN if self.frozen else LIVE

    @property
    def frames_per_s(self) -> float:
        now = time.monotonic()
        recent = [moment for moment in tuple(self._recent) if now - moment < 2]
        return (len(recent) - 1) / (recent[-1] - recent[0] + 1e-9) if len(recent) > 1 else 0.0

    def pass_over(self, frame: Frame, why: str) -> None:
        """A frame that cannot be examined ends neither this feed nor any other."""
        self.source.skipped += 1
        if not self.source.live:
            self.source.note_damage(f"{frame.file or f'frame {frame.index}'}: {why}")
        elif why != self._complaint:
            self._complaint = why
            log.warning("feed %s: no signal: %s", self.name, why)

    def count_result(self, boxes: int) -> None:
        self.processed += 1
        self.detections += boxes
        self.frames_with_boxes += boxes > 0
        self._recent.append(time.monotonic())
        self.last_frame_unix_s = time.time()

    def watch_for_freezing(self, pixels: AnyPixels, now: float) -> None:
        """Looks at the picture area only: a clock beside it runs on when the picture stops."""
        blocks = np.asarray(Image.fromarray(on_host(pixels)).reduce(8), np.int16)
        if self._unchanged is None or self.quiet_s > QUIET_S or _moved(blocks, self._unchanged[0]):
            self._unchanged = (blocks, now)
        self.frozen = now - self._unchanged[1] >= FROZEN_S


def decoders_of(feeds: Sequence[Feed]) -> str:
    return ", ".join(dict.fromkeys(feed.source.decoder for feed in feeds))


def _moved(blocks: NDArray[np.int16], before: NDArray[np.int16]) -> bool:
    change = np.abs(blocks - before)
    return bool(change.mean() > FROZEN_MEAN or change.max() > FROZEN_PEAK)


@dataclass(slots=True)
class Job:
    """One frame on its way through the stages."""

    feed: Feed
    frame: Frame
    area: Rect
    arrived: float  # these times are on the monotonic clock
    queued: float
