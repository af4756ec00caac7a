"""One named source in a run. Each of its counts has one writer; sinks get only snapshots."""

import math
import time
from collections import Counter, deque
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from avpdn_stream.core.errors import one_line
from avpdn_stream.core.records import Result, Scene
from avpdn_stream.core.sightings import Sightings

if TYPE_CHECKING:  # `Detector` imports this package, and must work without pydantic or PyAV.
    from avpdn_stream.core.run_file import Status
    from avpdn_stream.video.sources.base import Source

QUIET_S = 1.2  # A feed that has given no result for this long has no signal.

type State = Literal["live", "frozen", "no signal"]


@dataclass(slots=True)
class Intake:
    """Written by the thread that decodes the feed."""

    read: int = 0
    newest_time_s: float = 0.0
    read_to_end: bool = False
    error: str | None = None  # What ended this feed.


class Tally:
    """The stage that counts a feed's results, in the thread that iterates over the run."""

    def __init__(self) -> None:
        self.processed = self.frames_with_boxes = self.detections = 0
        self.scenes = Counter[Scene | None]()
        self.sightings, self.frozen = Sightings(), False
        self._recent = deque[float](maxlen=50)

    def __call__(self, result: Result) -> Result:
        self.processed += 1
        self.detections += len(result.boxes)
        self.frames_with_boxes += bool(result.boxes)
        self.scenes[result.scene] += 1
        self.frozen = result.frozen
        self._recent.append(time.monotonic())
        return result

    @property
    def quiet_s(self) -> float:
        """The time since the last result. A feed that is received but not examined is quiet."""
        return time.monotonic() - self._recent[-1] if self._recent else math.inf

    @property
    def frames_per_s(self) -> float:
        now = time.monotonic()
        recent = [moment for moment in tuple(self._recent) if now - moment < 2]
        return (len(recent) - 1) / (recent[-1] - recent[0] + 1e-9) if len(recent) > 1 else 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class FeedStatus:
    """How a feed stands at one moment."""

    name: str
    source: str  # It holds no credentials.
    path: str | None
    fingerprint: str | None
    live: bool
    stills: bool
    interval_s: float
    pixel_aspect: float
    decoder: str
    fallbacks: list[str]
    state: State
    status: "Status"  # How its results would stand if the run ended now.
    error: str | None
    trouble: str | None  # Why a live feed has no signal, if that is known.
    damage: list[str]
    decoded: int
    processed: int
    dropped: int
    decode_errors: int
    reconnects: int
    frames_with_boxes: int
    detections: int
    alerts: int
    scenes: dict[Scene | None, int]
    newest_time_s: float
    quiet_s: float
    frames_per_s: float


class Feed:
    def __init__(self, name: str, source: "Source") -> None:
        self.name, self.source = name, source
        self.intake, self.tally = Intake(), Tally()
        self.discarded = 0  # Written under the inbox's lock.

    def snapshot(self) -> FeedStatus:
        source, intake, tally = self.source, self.intake, self.tally
        error, quiet_s = intake.error, tally.quiet_s
        status: Status = "damaged" if source.damage else "complete"
        if source.live and not (error or intake.read):
            error = (
                f"feed {self.name}: {source.label} gave no frame: {source.trouble or 'no answer'}"
            )
        if error:
            status = "failed"
        elif not (source.live or (intake.read_to_end and tally.processed == intake.read)):
            status = "interrupted"  # For a live feed, being stopped is the normal end.
        return FeedStatus(
            name=self.name,
            source=source.label,
            path=str(source.path.absolute()) if source.path else None,
            fingerprint=source.fingerprint,
            live=source.live,
            stills=source.stills,
            interval_s=source.interval_s,
            pixel_aspect=source.pixel_aspect,
            decoder=source.decoder,
            fallbacks=list(source.fallbacks),
            state="no signal" if quiet_s > QUIET_S else "frozen" if tally.frozen else "live",
            status=status,
            error=error,
            trouble=source.trouble,
            damage=list(source.damage),
            decoded=intake.read + source.skipped,
            processed=tally.processed,
            dropped=self.discarded + source.skipped,
            decode_errors=source.errors,
            reconnects=source.reconnects,
            frames_with_boxes=tally.frames_with_boxes,
            detections=tally.detections,
            alerts=tally.sightings.alerts,
            scenes=dict(tally.scenes),
            newest_time_s=intake.newest_time_s,
            quiet_s=quiet_s,
            frames_per_s=tally.frames_per_s,
        )


def conclude(feeds: list[FeedStatus], error: BaseException | None) -> tuple["Status", str | None]:
    """The status of these feeds' results together, and the cause of a failure."""
    if isinstance(error, BrokenPipeError):
        return "interrupted", None
    if isinstance(error, Exception):
        return "failed", one_line(error)
    failed = [feed for feed in feeds if feed.error]
    # A live feed that fails takes the run with it only if no feed gave a frame.
    if failed and not (all(feed.live for feed in failed) and any(f.processed for f in feeds)):
        return "failed", failed[-1].error
    order = ("interrupted", "damaged", "complete", "failed")
    status = min((feed.status for feed in feeds), key=order.index)
    return status, failed[-1].error if status == "failed" else None


class Observer:
    """Takes the measurements of a run's threads. This one ignores them; `Metrics` keeps them."""

    def stage(self, name: str, seconds: float) -> None: ...

    def batch(self, size: int, waiting: int) -> None: ...

    def not_annotated(self, feed: str) -> None: ...

    def heartbeat(self) -> None:
        """The loop that hands out results has turned, and did not wait in vain for the model."""
