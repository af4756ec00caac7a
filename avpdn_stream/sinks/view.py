"""The live page.

The page asks for whatever is newer than it has, and asks again once it has drawn that. A slow
viewer thus sees fewer frames, never older ones, and nothing is drawn while nobody watches.
"""

import base64
import io
import logging
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from threading import Condition, Lock
from typing import Any, NamedTuple, Self

from PIL import Image

from avpdn_stream.core.picture import on_host, whole
from avpdn_stream.core.records import Result
from avpdn_stream.render.overlay import draw_boxes
from avpdn_stream.sinks.annotated import yield_to_detection
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.stream.feed import FeedStatus

MAX_WIDTH, PAGE_WIDTH = 1280, 1920  # of one picture, and of a row of them
HEARTBEAT_S = 0.25
DRAWING_S = 0.1  # for one reply: on a busy machine, the feeds take turns

log = logging.getLogger(__name__)


class Shown(NamedTuple):
    serial: int
    result: Result


class View(Sink):
    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        return [] if run.settings.view is None else [cls(run)]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, feeds = run, run.feeds()
        self._width = min(MAX_WIDTH, PAGE_WIDTH / math.ceil(math.sqrt(len(feeds))))
        self._latest: dict[str, Shown] = {}
        self._serial = 0
        self._changed = Condition()
        self._jpegs: dict[str, tuple[int, str]] = {}
        self._drawing = Lock()  # however many watch, each frame is drawn once, on one core

    def open(self) -> None:
        from starlette.responses import JSONResponse
        from starlette.routing import Mount, Route
        from starlette.staticfiles import StaticFiles

        from avpdn_stream.sinks.web import serving

        routes = [
            Route("/feeds", lambda request: JSONResponse(self._news(request.query_params))),
            Mount("/", StaticFiles(packages=[(__package__, "view_page")], html=True)),
        ]
        self.run.urls["view"] = self.enter_context(serving(str(self.run.settings.view), routes))
        log.info("live view at %s", self.run.urls["view"])

    def write(self, results: Sequence[Result]) -> None:
        with self._changed:
            for result in results:
                self._serial += 1
                self._latest[result.feed] = Shown(self._serial, result)
            self._changed.notify_all()

    def _news(self, query: Mapping[str, str]) -> dict[str, Any]:
        yield_to_detection()
        seen = int(query["after"]) if query.get("after", "").isdecimal() else 0
        with self._changed:
            seen = seen if seen <= self._serial else 0  # a page from before a restart
            self._changed.wait_for(lambda: self._serial > seen, HEARTBEAT_S)
            serial, latest = self._serial, dict(self._latest)
        fresh = [shown for shown in latest.values() if shown.serial > seen]
        fresh.sort(key=lambda shown: self._jpegs.get(shown.result.feed, (0,))[0])
        deadline = time.monotonic() + DRAWING_S
        jpegs = {s.result.feed: self._jpeg(s) for s in fresh if time.monotonic() < deadline}
        feeds = [self._describe(f, latest.get(f.name), jpegs.get(f.name)) for f in self.run.feeds()]
        return {"serial": serial, "feeds": feeds}

    def _describe(self, feed: FeedStatus, shown: Shown | None, jpeg: str | None) -> dict[str, Any]:
        about: dict[str, Any] = {
            "name": feed.name,
            "state": feed.state,
            "alerts": feed.alerts,
        }
        if shown is None or about["state"] == "no signal":
            return about
        result = shown.result
        about["frames_per_s"] = round(feed.frames_per_s, 1)
        about["polyp"] = any(box.confirmed for box in result.boxes)
        about["aspect"] = feed.pixel_aspect * result.width / result.height
        if jpeg:
            about["jpeg"] = jpeg
            if result.wall_time:
                about["delay_ms"] = round(1000 * (time.time() - result.wall_time.timestamp()))
        return about

    def _jpeg(self, shown: Shown) -> str:
        serial, result = shown
        with self._drawing:
            if self._jpegs.get(result.feed, (0,))[0] < serial:
                scale = min(1.0, self._width / result.width)
                size = round(result.width * scale), max(2, round(result.height * scale))
                image = Image.fromarray(
                    on_host(result.picture.crop_and_resize(whole(result.picture), *size))
                )
                draw_boxes(image, result.boxes, scale)
                image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
                self._jpegs[result.feed] = serial, base64.b64encode(jpeg.getvalue()).decode()
            return self._jpegs[result.feed][1]
