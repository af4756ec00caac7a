"""The threads of a run: one for each feed, which decodes, and a few lanes, which run the model."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from threading import Condition, Event, Lock, Semaphore, Thread

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.records import Result
from avpdn_stream.engine.base import Engine
from avpdn_stream.settings import Selection
from avpdn_stream.stream.feed import Feed, Observer
from avpdn_stream.video.roi import AreaChooser

log = logging.getLogger(__name__)


class Inbox:
    """Where decoded frames wait for the model. The feeds are served in turn.

    A file waits for room, so it loses no frame. A live feed replaces its waiting frame.
    """

    def __init__(self, feeds: Sequence[Feed], room: int) -> None:
        self._room = room  # This many frames of each file may wait.
        self._feeds = {feed.name: feed for feed in feeds}
        self._waiting = {feed.name: deque[Result]() for feed in feeds}  # The next in turn is first.
        self.size, self.running, self.closed = 0, len(feeds), False
        self._lock = Lock()
        self._filled, self._emptied = Condition(self._lock), Condition(self._lock)

    def put(self, feed: Feed, results: Sequence[Result]) -> None:
        with self._lock:
            waiting = self._waiting[feed.name]
            while len(waiting) >= self._room and not self.closed:
                self._emptied.wait()
            if self.closed:
                feed.discarded += len(results)
                return
            before = len(waiting)
            waiting += results
            while feed.source.live and len(waiting) > 1:
                waiting.popleft()
                feed.discarded += 1
            self.size += len(waiting) - before
            self._filled.notify()

    def take(self, most: int) -> list[Result]:
        """Waits for at least one frame. The list is empty once there will be no more."""
        with self._lock:
            self._filled.wait_for(lambda: self.size or self.closed or not self.running)
            taken: list[Result] = []
            while self.size and len(taken) < most:
                name = next(name for name, waiting in self._waiting.items() if waiting)
                waiting = self._waiting[name] = self._waiting.pop(name)
                count = min(len(waiting), most - len(taken))
                taken += [waiting.popleft() for _ in range(count)]
                self.size -= count
            self._emptied.notify_all()
            if self.size:
                self._filled.notify()
            return taken

    def feed_ended(self) -> None:
        with self._lock:
            self.running -= 1
            self._filled.notify_all()

    def discard(self, results: Sequence[Result]) -> None:
        with self._lock:
            for result in results:
                self._feeds[result.feed].discarded += 1

    def close(self) -> None:
        with self._lock:
            self.closed = True
            self._filled.notify_all()
        self.discard(self.take(self.size))


@dataclass(slots=True)
class _Batch:
    results: list[Result]
    done: bool = False


class Runner:
    """Hands out batches in the order in which they were taken, whichever lane finishes first."""

    def __init__(
        self,
        feeds: dict[Feed, AreaChooser],
        selection: Selection,
        engine: Engine,
        steps: dict[str, Callable[[list[Result]], None]],
        observer: Observer,
    ) -> None:
        """A lane takes each batch through the `steps`, which are timed under their names."""
        self.selection, self.engine, self.steps, self.observer = selection, engine, steps, observer
        self.inbox = Inbox([*feeds], room=2 * max(engine.batch_size, engine.lanes))
        self.finished = False
        # A batch holds a permit until it is handed out. Spare ones would delay a live feed.
        spare = 0 if any(feed.source.live for feed in feeds) else 4 if engine.batch_size == 1 else 2
        self._permits = Semaphore(engine.lanes + spare)
        self._batches = deque[_Batch]()
        self._taking, self._progress, self._stop = Lock(), Condition(), Event()
        self._error: BaseException | None = None
        self._lanes_running = engine.lanes
        self._threads = [self._thread("decode", self._decode, *each) for each in feeds.items()]
        self._threads += [self._thread("detect", self._detect) for _ in range(engine.lanes)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def next(self, timeout_s: float) -> list[Result]:
        """Returns no frames if none came in time, or once `finished`. Raises any thread's error."""
        with self._progress:
            self._progress.wait_for(self._has_news, timeout_s)
            if self._batches and self._batches[0].done:
                self.observer.heartbeat()
                self._permits.release()
                return self._batches.popleft().results
            if self._error:
                raise self._error
            if not self._batches:
                self.observer.heartbeat()
                self.finished = not self._lanes_running
            return []

    def stop(self) -> None:
        self._stop.set()
        self.inbox.close()
        self._permits.release(self.engine.lanes)
        with self._taking, self._progress:
            self.inbox.discard([result for batch in self._batches for result in batch.results])
            self._batches.clear()

    def join(self) -> None:
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _has_news(self) -> bool:
        if self._error:
            return True
        return self._batches[0].done if self._batches else not self._lanes_running

    def _thread(self, name: str, work: Callable[..., None], *arguments: object) -> Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                with self._progress:
                    self._error = self._error or error
                    self._progress.notify()

        return Thread(target=guarded, name=f"avpdn-{name}", daemon=True)

    def _decode(self, feed: Feed, areas: AreaChooser) -> None:
        source, intake, wanted = feed.source, feed.intake, self.selection
        block: list[Result] = []  # Frames that were decoded together are queued together.
        try:
            areas.preview(source.preview())
            asked = time.monotonic()
            with closing(source.frames(self._stop, wanted)) as results:
                for result in results:
                    if self._stop.is_set() or wanted.ends_before(result.time_s):
                        break
                    if wanted.holds(result.frame, result.time_s):
                        try:
                            result.feed, result.roi = feed.name, areas.area_of(result.picture)
                            block.append(result)
                        except UsageError as error:  # A fixed area lies outside this frame.
                            source.pass_over(result, str(error))
                    if block and not getattr(source, "ready", 0):
                        self._queue(feed, block, asked)
                        block, asked = [], time.monotonic()
            if block:
                self._queue(feed, block, asked)
            intake.read_to_end = not self._stop.is_set()
        except SourceError as error:  # The frames that were read are still examined.
            intake.error = str(error)
            if self.inbox.running > 1:
                log.error("%s", error)
        self.inbox.feed_ended()

    def _queue(self, feed: Feed, block: list[Result], asked: float) -> None:
        now = time.monotonic()
        for result in block:
            result.arrived, result.queued = result.arrived or asked, now
            if feed.source.live:
                result.wall_time = datetime.fromtimestamp(time.time() - now + result.arrived, UTC)
            self.observer.stage("decode", (now - result.arrived) / len(block))
        feed.intake.read += len(block)
        feed.intake.newest_time_s = block[-1].time_s or 0.0
        self.inbox.put(feed, block)

    def _detect(self) -> None:
        while self._permits.acquire():
            with self._taking:
                if not (results := self.inbox.take(self.engine.batch_size)):
                    break
                self._batches.append(batch := _Batch(results))
            began = time.monotonic()
            self.observer.batch(len(results), self.inbox.size)
            self.observer.stage("queue", began - results[0].queued)
            for name, step in self.steps.items():
                step(results)
                self.observer.stage(name, (ended := time.monotonic()) - began)
                began = ended
            with self._progress:
                batch.done = True
                self._progress.notify()
        self._permits.release()
        with self._progress:
            self._lanes_running -= 1
            self._progress.notify()
