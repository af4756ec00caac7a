"""Serves the live view.

The page names the pictures that it has, and gets the newer ones, each with its own state. It asks
again once it has drawn them. So a slow viewer sees fewer frames, never older ones, and nothing is
drawn while nobody watches.
"""

import base64
import io
import logging
import math
import time
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from threading import Condition, Lock
from typing import Any, Self

from PIL import Image

from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.core.records import Result
from avpdn_stream.render.overlay import draw_boxes
from avpdn_stream.sinks.annotated import yield_to_detection
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.stream.feed import QUIET_S, FeedStatus

MAX_WIDTH, PAGE_WIDTH = 1280, 1920  # These limit one picture, and a row of them.
HEARTBEAT_S = 0.25
DRAWING_S = 0.1  # One reply draws for this long, so on a busy machine the feeds take turns.
STALE_S = 3.0  # A live frame that arrived longer ago than this is not shown.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Shown:
    id: str  # No other picture has it, even after a restart.
    result: Result
    written: float  # It is on the monotonic clock.
    jpeg: str | None = None


class View(Sink):
    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        return [] if run.settings.view is None else [cls(run)]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self._run_id, self._serials = run, uuid.uuid4().hex[:8], count()
        self._width = min(MAX_WIDTH, PAGE_WIDTH / math.ceil(math.sqrt(len(run.feeds()))))
        self._latest: dict[str, Shown] = {}
        self._drawn_at: dict[str, float] = {}
        self._changed = Condition()
        self._drawing = Lock()  # However many watch, each frame is drawn once, on one core.

    def open(self) -> None:
        from starlette.requests import Request
        from starlette.responses import JSONResponse
        from starlette.routing import Mount, Route
        from starlette.staticfiles import StaticFiles

        from avpdn_stream.sinks.web import serving

        def news(request: Request) -> JSONResponse:
            return JSONResponse(self._news(request.query_params.getlist("have")))

        page = StaticFiles(packages=[(__package__, "view_page")], html=True)
        server = serving(str(self.run.settings.view), [Route("/feeds", news), Mount("/", page)])
        self.run.urls["view"] = self.enter_context(server)
        log.info("live view at %s", self.run.urls["view"])

    def write(self, results: Sequence[Result]) -> None:
        now = time.monotonic()
        with self._changed:
            for result in results:
                if not result.wall_time or now - (result.arrived or now) < STALE_S:
                    picture_id = f"{self._run_id}-{next(self._serials)}"
                    self._latest[result.feed] = Shown(picture_id, result, now)
            self._changed.notify_all()

    def _current(self) -> dict[str, Shown]:
        """The picture of each feed that has a signal."""
        oldest = time.monotonic() - QUIET_S
        return {name: shown for name, shown in self._latest.items() if shown.written > oldest}

    def _news(self, have: Collection[str]) -> dict[str, Any]:
        yield_to_detection()
        with self._changed:
            self._changed.wait_for(
                lambda: any(shown.id not in have for shown in self._current().values()), HEARTBEAT_S
            )
            current = self._current()
        deadline = time.monotonic() + DRAWING_S
        for name in sorted(current, key=lambda name: self._drawn_at.get(name, 0)):
            if current[name].id not in have and time.monotonic() < deadline:
                self._draw(current[name])
        feeds = [_describe(feed, current.get(feed.name), have) for feed in self.run.feeds()]
        return {"run": self._run_id, "feeds": feeds}

    def _draw(self, shown: Shown) -> None:
        with self._drawing:
            if shown.jpeg is None:
                result = shown.result
                scale = min(1.0, self._width / result.width)
                size = round(result.width * scale), max(2, round(result.height * scale))
                pixels = on_host(result.picture.crop_and_resize(whole(result.picture), *size))
                draw_boxes(image := Image.fromarray(pixels), result.boxes, scale)
                image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
                shown.jpeg = base64.b64encode(jpeg.getvalue()).decode()
                self._drawn_at[result.feed] = time.monotonic()


def _describe(feed: FeedStatus, shown: Shown | None, have: Collection[str]) -> dict[str, Any]:
    about: dict[str, Any] = {"name": feed.name, "alerts": feed.alerts}
    if shown is None:
        return about | {"state": "no signal"}
    if shown.id in have or shown.jpeg is None:  # A state is sent only with its picture.
        return about
    result = shown.result
    if result.wall_time:
        about["delay_ms"] = round(1000 * (time.time() - result.wall_time.timestamp()))
    return about | {
        "state": "frozen" if result.frozen else "live",
        "polyp": any(box.confirmed for box in result.boxes),
        "frames_per_s": round(feed.frames_per_s, 1),
        "id": shown.id,
        "jpeg": shown.jpeg,
        "aspect": feed.pixel_aspect * result.width / result.height,
    }
