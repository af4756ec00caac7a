"""The threads of a run: one for each feed, which decodes, and a few lanes, which detect."""

import logging
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import closing
from threading import Condition, Event, Lock, Semaphore, Thread
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.engine.base import Engine
from avpdn_stream.errors import SourceError, UsageError
from avpdn_stream.stream.feed import Feed, Job
from avpdn_stream.stream.inbox import Inbox
from avpdn_stream.stream.observer import Observer
from avpdn_stream.video.picture import AnyPixels

log = logging.getLogger(__name__)


class Detected(NamedTuple):
    job: Job
    pixels: AnyPixels  # the model's input
    output: NDArray[np.float32]


class Runner:
    """Hands out frames in the order in which they were taken, whichever lane finishes first."""

    def __init__(
        self, feeds: Sequence[Feed], engine: Engine, input_size: int, observer: Observer
    ) -> None:
        self.engine, self.input_size, self.observer = engine, input_size, observer
        self.inbox = Inbox(feeds, room=2 * max(engine.batch_size, engine.lanes))
        self.finished = False
        # Batches begun but not handed out. For a live feed, each one more would be delay.
        self._permits = Semaphore(engine.lanes + (0 if any(f.source.live for f in feeds) else 4))
        self._batches: deque[tuple[list[Job], Future[list[Detected]]]] = deque()
        self._ready: deque[Detected] = deque()
        self._taking, self._progress, self._stop = Lock(), Condition(), Event()
        self._error: BaseException | None = None
        self._lanes_running = engine.lanes
        self._threads = [self._thread("decode", self._decode, feed) for feed in feeds]
        self._threads += [self._thread("detect", self._detect) for _ in range(engine.lanes)]

    @property
    def busy(self) -> bool:
        return bool(self._batches)

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def next(self, timeout_s: float) -> Detected | None:
        """None if nothing came in time, or once `finished`. Raises what any thread raised."""
        if not self._ready:
            with self._progress:
                self._progress.wait_for(self._has_news, timeout_s)
                if self._batches and self._batches[0][1].done():
                    self._ready.extend(self._batches.popleft()[1].result())
                    self._permits.release()
                elif self._error:
                    raise self._error
                else:
                    self.finished = not (self._lanes_running or self._batches)
        return self._ready.popleft() if self._ready else None

    def stop(self) -> None:
        """Counts each frame still under way as dropped. `join` then waits for the threads."""
        self._stop.set()
        self.inbox.close()
        self._permits.release(self.engine.lanes)
        with self._taking:
            self.inbox.discard([job for jobs, _ in self._batches for job in jobs])
            self.inbox.discard([detected.job for detected in self._ready])
            self._batches.clear()
            self._ready.clear()

    def join(self) -> None:
        for thread in self._threads:
            if thread.is_alive():
                thread.join()

    def _has_news(self) -> bool:
        if self._error:
            return True
        return self._batches[0][1].done() if self._batches else not self._lanes_running

    def _thread(self, name: str, work: Callable[..., None], *arguments: Feed) -> Thread:
        def guarded() -> None:
            try:
                work(*arguments)
            except BaseException as error:
                with self._progress:
                    self._error = self._error or error
                    self._progress.notify()

        return Thread(target=guarded, name=f"avpdn-{name}", daemon=True)

    def _decode(self, feed: Feed) -> None:
        try:
            feed.areas.preview(feed.source.preview())
            asked = time.monotonic()
            with closing(feed.source.frames(self._stop, feed.selection)) as frames:
                for frame in frames:
                    if self._stop.is_set() or feed.selection.ends_before(frame.time_s):
                        break
                    if not feed.selection.holds(frame.index, frame.time_s):
                        continue
                    try:
                        area, arrived = feed.areas.area_of(frame.picture), frame.arrived or asked
                    except UsageError as error:  # a fixed area, and a frame of another size
                        feed.pass_over(frame, str(error))
                        continue
                    job = Job(feed, frame, area, arrived, time.monotonic())
                    self.observer.stage("decode", job.queued - arrived)
                    feed.read, feed.newest_time_s = feed.read + 1, frame.time_s or 0.0
                    self.inbox.put(job)
                    asked = time.monotonic()
            feed.read_to_end = not self._stop.is_set()
        except SourceError as error:
            if not feed.source.live:
                raise
            feed.error = str(error)
            if self.inbox.others_running:
                log.error("%s", error)
        self.inbox.feed_ended()

    def _detect(self) -> None:
        side = self.input_size
        while self._permits.acquire():
            future: Future[list[Detected]] = Future()
            with self._taking:
                if not (jobs := self.inbox.take(self.engine.batch_size)):
                    break
                self._batches.append((jobs, future))
            taken = time.monotonic()
            pixels = [job.frame.picture.stretch(job.area, side, side) for job in jobs]
            prepared = time.monotonic()
            outputs = self.engine(pixels)
            self.observer.stage("detect", time.monotonic() - prepared)
            self.observer.stage("prepare", prepared - taken)
            self.observer.stage("queue", taken - jobs[0].queued)
            self.observer.batch(len(jobs))
            with self._progress:
                future.set_result(list(map(Detected, jobs, pixels, outputs)))
                self._progress.notify()
        self._permits.release()
        with self._progress:
            self._lanes_running -= 1
            self._progress.notify()
