"""What the live view shows of one feed: its newest picture, and the state that goes with it."""

import base64
import io
import math
import time
import uuid
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from PIL import Image

from avpdn_stream.core.errors import several
from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.core.records import Result, Scene
from avpdn_stream.core.sightings import Sightings
from avpdn_stream.render.overlay import draw_boxes
from avpdn_stream.stream.feed import QUIET_S, FeedStatus

# POLYP outlasts the last confirmed box by this long. It is longer than a freeze takes to notice.
POLYP_S = 2.5
SETTLE_S = 0.5  # Another scene is shown once it has lasted this long.
STALE_S = 3.0  # A live frame that arrived longer ago than this is not shown.
UNEXAMINED = 10  # After this many frames with no result, the detector is at fault, not the camera.

type State = Literal["polyp", "live", "outside", "blank"]


class SteadyState:
    """Turns the results of one unbroken signal into a state that does not flicker."""

    def __init__(self) -> None:
        self._scene: Scene | None = None
        self._scene_s = self._polyp_s = -math.inf  # When each was last seen.

    def __call__(self, result: Result) -> State:
        scene, now_s = result.scene or "inside", result.time_s
        if now_s is None:
            return "polyp" if result.boxes else "live" if scene == "inside" else scene
        confirmed = any(box.confirmed for box in result.boxes)
        if confirmed or scene == self._scene or now_s - self._scene_s >= SETTLE_S:
            self._scene, self._scene_s = scene, now_s
        if self._scene in ("outside", "blank"):
            self._polyp_s = -math.inf
            return self._scene
        # The model may miss the polyp on just the frame that was frozen to look at it.
        if confirmed or (result.frozen and now_s - self._polyp_s < POLYP_S):
            self._polyp_s = now_s
        return "polyp" if now_s - self._polyp_s < POLYP_S else "live"


@dataclass(slots=True)
class Shown:
    result: Result
    state: State
    alerts: int
    written: float = field(default_factory=time.monotonic)
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])
    jpegs: dict[tuple[int, bool], str] = field(default_factory=dict)

    def jpeg(self, lines: int, whole_frame: bool) -> str:
        """The picture area with its boxes, at most that high, in base64. It is drawn only once."""
        if (lines, whole_frame) not in self.jpegs:
            result = self.result
            area = whole(result.picture) if whole_frame else result.roi
            scale = min(1.0, lines / area.height, 2 * lines / area.width)
            size = (max(2, round(side * scale)) for side in (area.width, area.height))
            image = Image.fromarray(on_host(result.picture.crop_and_resize(area, *size)))
            boxes = []
            for box in result.boxes:
                x1, y1, x2, y2 = box.xyxy
                xyxy = x1 - area.x1, y1 - area.y1, x2 - area.x1, y2 - area.y1
                boxes.append(replace(box, xyxy=xyxy))
            draw_boxes(image, boxes, scale)
            image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
            self.jpegs[lines, whole_frame] = base64.b64encode(jpeg.getvalue()).decode()
        return self.jpegs[lines, whole_frame]

    def describe(self, feed: FeedStatus) -> dict[str, Any]:
        about = {"id": self.id, "state": self.state, "frozen": self.result.frozen}
        about |= {"alerts": self.alerts, "pixel_aspect": feed.pixel_aspect}
        if arrived := self.result.wall_time:
            delay_ms = round(1000 * (time.time() - arrived.timestamp()))
            return about | {"frames_per_s": round(feed.frames_per_s, 1), "delay_ms": delay_ms}
        return about | {"time_s": self.result.time_s}


class Room:
    """One thread calls `show`. Any thread may read, since each change replaces a whole value."""

    def __init__(self, *, live: bool) -> None:
        self.live, self.drawn_at = live, 0.0
        self._shown: Shown | None = None
        self._ending: dict[str, Any] | None = None
        self._steady, self._sightings = SteadyState(), Sightings()
        self._decoded_when_lost: int | None = None

    @property
    def shown(self) -> Shown | None:
        """The newest picture, for as long as its signal lasts."""
        shown = self._shown
        lost = shown and self.live and time.monotonic() - shown.written > QUIET_S
        return None if lost or self._ending else shown

    def show(self, result: Result) -> None:
        if self.live and result.arrived and time.monotonic() - result.arrived > STALE_S:
            return
        if self.shown is None:  # This may be another patient.
            self._steady = SteadyState()
            self._sightings.end()
        self._sightings.add(result)
        self._sightings.end(result.ended_tracks)
        self._shown = Shown(result, self._steady(result), self._sightings.alerts)
        self._decoded_when_lost = None

    def end(self, feed: FeedStatus, *, run_failed: bool = False) -> None:
        if self.live or run_failed or feed.status not in ("complete", "damaged"):
            why = _trouble(feed) or "The detector was stopped."
            why = "The detector has failed. Its log says why." if run_failed else why
            self._ending = {"state": "stopped", "why": why, "final": True}
            return
        found = f", {several(feed.alerts, 'sighting')}" * (not feed.stills)
        damage = " The recording is damaged." * (feed.status == "damaged")
        why = f"{several(feed.processed, 'frame')}{found}.{damage}"
        self._ending = {"state": "finished", "why": why, "final": True}

    def without_picture(self, feed: FeedStatus) -> dict[str, Any]:
        if self._ending:
            return self._ending
        if not self.live:
            return {"state": "starting"}
        if (before := self._decoded_when_lost) is None:
            before = self._decoded_when_lost = feed.decoded
        if feed.decoded - before > UNEXAMINED and not feed.trouble:
            return {"state": "stopped", "why": "Frames arrive, but the detector is stalled."}
        return {"state": "no signal", "why": _trouble(feed) or "Waiting for the camera."}


def _trouble(feed: FeedStatus) -> str | None:
    if feed.trouble:
        return f"Camera: {feed.trouble}."
    return None if feed.live and not feed.decoded else feed.error
