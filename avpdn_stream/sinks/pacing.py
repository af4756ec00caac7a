"""Plays a recording at its own speed, for the sinks that someone watches as they are written."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable
from threading import Event, Thread
from typing import Any, Self

from avpdn_stream.core.records import Result
from avpdn_stream.sinks.base import Run

AHEAD = 8  # The run waits while more frames than this are still to be played.
STILL_S = 0.5  # Each picture of a folder without --fps is shown for this long.
MAX_STEP_S = 5.0  # A longer gap between two timestamps is cut short.
CATCH_UP_S = 0.2  # A recording that has fallen further behind goes on from where it is.
POLL_S = 0.01


def can_pace(run: Run) -> bool:
    """Waiting for a recording would delay any live feed of the same run."""
    return not any(feed.live for feed in run.feeds())


class Player:
    """Passes every result of one feed to `show` when it is due, from a thread of its own.

    It starts once `ready` is true. On leaving it plays what is left, unless the run was stopped.
    """

    def __init__(
        self, run: Run, show: Callable[[Result], None], ready: Callable[[], bool] = lambda: True
    ) -> None:
        self._run, self._show, self._ready = run, show, ready
        self.waiting, self._closed = deque[Result](), Event()
        self._thread = Thread(target=self._play, name="avpdn-play", daemon=True)

    def put(self, results: Iterable[Result]) -> None:
        """It takes a batch whole, so that two players of one run do not starve each other."""
        if batch := list(results):
            self._wait_until_left(AHEAD)
            self.waiting.extend(batch)

    def _wait_until_left(self, count: int) -> None:
        while len(self.waiting) > count and self._thread.is_alive() and not self._run.stopping():
            self._run.observer.heartbeat()
            time.sleep(POLL_S)

    def _play(self) -> None:
        due, previous_s = -math.inf, None
        while not self._closed.is_set():
            if not (self.waiting and self._ready()):
                self._closed.wait(POLL_S)
                continue
            time_s, now = self.waiting[0].time_s, time.monotonic()
            due += STILL_S if time_s is None else min(MAX_STEP_S, time_s - (previous_s or 0.0))
            due, previous_s = due if due > now - CATCH_UP_S else now, time_s
            if not self._closed.wait(max(0.0, due - now)):
                self._show(self.waiting[0])
                self.waiting.popleft()

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        try:
            if kind is None:
                self._wait_until_left(0)
        finally:
            self._closed.set()
            self._thread.join()
