"""Serves the live view.

The page names its rooms and the pictures that it has, and gets the newer ones, each with its own
state. It asks again once it has drawn them. So a slow viewer sees fewer frames, never older ones,
and nothing is drawn while nobody watches.
"""

import logging
import math
import time
import uuid
from collections.abc import Collection, Iterable, Sequence
from threading import Condition, Lock
from typing import Any, Self
from urllib.parse import urlencode

from avpdn_stream.core.records import Result
from avpdn_stream.sinks.annotated import yield_to_detection
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.sinks.pacing import Player, can_pace
from avpdn_stream.sinks.view_room import Room

LINES = 1080  # A page's pictures together have the pixels of one that is this high.
HEARTBEAT_S = 0.25
DRAWING_S = 0.1  # One reply draws for this long, so on a busy machine the rooms take turns.
FIRST_VIEWER_S = 30  # A recording waits this long for someone to open the page.
FAREWELL_S = 1.0  # The server stays this long after the run, so that the pages learn how it ended.

log = logging.getLogger(__name__)


class View(Sink):
    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        return [] if run.settings.view is None else [cls(run)]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, self._run_id = run, uuid.uuid4().hex
        self._rooms = {feed.name: Room(live=feed.live) for feed in run.feeds()}
        self._players: dict[str, Player] = {}
        self._asked_at: float | None = None
        self._changed = Condition()
        self._drawing = Lock()  # However many watch, the pictures are drawn on one core.

    def open(self) -> None:
        url = self.run.urls["view"] = self._serve()
        log.info("live view at %s", url)
        for name in self._rooms if len(self._rooms) > 1 else ():
            log.info("%s alone at %s/?%s", name, url, urlencode({"room": name}))
        self.push(self._say_farewell)
        if can_pace(self.run):
            log.info("playing starts when the page is opened, or in %d s", FIRST_VIEWER_S)
            deadline = time.monotonic() + FIRST_VIEWER_S

            def ready() -> bool:
                return self._asked_at is not None or time.monotonic() > deadline

            for name in self._rooms:
                self._players[name] = self.enter_context(Player(self.run, self._show, ready))

    def _serve(self) -> str:
        from starlette.requests import Request
        from starlette.responses import JSONResponse
        from starlette.routing import Mount, Route
        from starlette.staticfiles import StaticFiles

        from avpdn_stream.sinks.web import serving

        def news(request: Request) -> JSONResponse:
            query = request.query_params
            names = query.getlist("room") or self._rooms
            return JSONResponse(self._news(names, query.getlist("have"), "whole" in query))

        page = StaticFiles(packages=[(__package__, "view_page")], html=True)
        routes = [Route("/feeds", news), Mount("/", page)]
        return self.enter_context(serving(str(self.run.settings.view), routes))

    def write(self, results: Sequence[Result]) -> None:
        for name, player in self._players.items():
            player.put(result for result in results if result.feed == name)
        for result in () if self._players else results:
            self._show(result)

    def _show(self, result: Result) -> None:
        with self._changed:
            self._rooms[result.feed].show(result)
            self._changed.notify_all()

    def tick(self) -> None:
        """One recording may end while the others go on."""
        for feed in self.run.feeds():
            playing = feed.name in self._players and self._players[feed.name].waiting
            if not (feed.live or playing or feed.status == "interrupted"):
                self._rooms[feed.name].end(feed)

    def _say_farewell(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        for feed in self.run.feeds():
            self._rooms[feed.name].end(feed, run_failed=isinstance(error, Exception))
        deadline = 0.0 if self._asked_at is None else self._asked_at + FAREWELL_S
        while time.monotonic() < deadline and not self.run.stopping():
            time.sleep(0.02)

    def _news(self, names: Iterable[str], have: Collection[str], whole: bool) -> dict[str, Any]:
        """A page gets nothing of a room that it has not named."""
        yield_to_detection()
        self._asked_at = time.monotonic()
        rooms = {name: self._rooms[name] for name in names if name in self._rooms}

        def has_news() -> bool:
            return any((shown := room.shown) and shown.id not in have for room in rooms.values())

        with self._changed:
            self._changed.wait_for(has_news, HEARTBEAT_S)
        feeds = {feed.name: feed for feed in self.run.feeds()}
        told: dict[str, dict[str, Any]] = {name: {"state": "no such room"} for name in names}
        lines, deadline = round(LINES / math.sqrt(len(told))), time.monotonic() + DRAWING_S
        for name, room in sorted(rooms.items(), key=lambda item: item[1].drawn_at):
            if (shown := room.shown) is None:
                told[name] = room.without_picture(feeds[name])
            elif shown.id in have:
                told[name] = {"id": shown.id}
            elif time.monotonic() < deadline:
                with self._drawing:
                    jpeg, room.drawn_at = shown.jpeg(lines, whole), time.monotonic()
                told[name] = shown.describe(feeds[name]) | {"jpeg": jpeg}
            else:
                told[name] = {}  # A state is sent only with its picture.
        return {"run": self._run_id, "feeds": [{"name": name} | told[name] for name in told]}
