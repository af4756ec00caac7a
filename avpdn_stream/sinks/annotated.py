"""Writes or publishes annotated video, which is drawn and encoded in a thread of its own."""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, Full, Queue
from typing import Self

import av
from PIL import Image

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.records import Result
from avpdn_stream.core.urls import RtspUrl, is_url
from avpdn_stream.render.encoder import Encoder, frame_of
from avpdn_stream.render.overlay import draw_notice, draw_on_frame
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.sinks.pacing import Player, can_pace
from avpdn_stream.sinks.paths import Writers
from avpdn_stream.stream.feed import FeedStatus
from avpdn_stream.video.sources.live import RETRY_S, describe_error

NOTICE_INTERVAL_S = 0.2
NICENESS = 4  # This gives under half the share of a detection thread. Much less would starve it.

log = logging.getLogger(__name__)


def yield_to_detection() -> None:
    """Lowers the calling thread's priority. Only on Linux is priority a thread's own."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)


def annotated(result: Result) -> av.VideoFrame:
    frame = frame_of(result.picture)
    draw_on_frame(frame, result.boxes, "FROZEN" if result.frozen else None)
    return frame


class AnnotatedVideo(Sink):
    """Takes one feed to one target. A recording waits for the encoder, and a live feed skips."""

    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        targets = run.settings.annotate_targets
        return [cls(run, target, feed.name) for target in targets for feed in run.feeds()]

    def __init__(self, run: Run, target: str, name: str) -> None:
        super().__init__()
        self.run, self.name, self.target = run, name, target
        self.url = RtspUrl.parse(target.replace("{feed}", name)) if is_url(target) else None
        self._path: Path | None = None  # It names the file that is being written.
        self._live, self._unreachable = self.feed.live, False
        self._player: Player | None = None
        self._waiting: Queue[Result] = Queue(2 if self.url else 8)
        self._closing = False
        self._error: Exception | None = None
        self._thread = threading.Thread(target=self._work, name="avpdn-annotate", daemon=True)

    @property
    def feed(self) -> FeedStatus:
        return next(feed for feed in self.run.feeds() if feed.name == self.name)

    def open(self) -> None:
        self._thread.start()
        self.callback(self._finish)
        if self.url and can_pace(self.run):
            self._player = self.enter_context(Player(self.run, self._put))

    def write(self, results: Sequence[Result]) -> None:
        own = [result for result in results if result.feed == self.name]
        if self._player:
            self._player.put(own)
        else:
            for result in own:
                self._put(result)
        self.tick()

    def _put(self, result: Result) -> None:
        while self._thread.is_alive():
            # A recording does not wait for a server that is gone, or that holds up a live feed.
            may_skip = self._live or (self.url and (self._unreachable or not self._player))
            try:
                return self._waiting.put(result, block=not may_skip, timeout=0.1)
            except Full:
                if may_skip or (self.url and self.run.stopping()):
                    with suppress(Empty):
                        self._waiting.get_nowait()
                        self.run.observer.not_annotated(self.name)

    def _finish(self) -> None:
        self._closing = True
        self._thread.join()
        self.tick()

    def tick(self) -> None:
        """Raises what the thread has raised."""
        error, self._error = self._error, None
        if isinstance(error, av.FFmpegError | OSError):
            raise AvpdnError(f"{self._path or self.target}: {error.strerror}") from error
        if error:
            raise error

    def _work(self) -> None:
        if self._live:
            yield_to_detection()
        try:
            if self.url:
                self._publish(self.url)
            else:
                self._record()
        except Exception as error:
            self._error = error

    def _encoder(self, target: Path | RtspUrl) -> Encoder:
        feed = self.feed
        return Encoder(
            target, feed.live, interval_s=feed.interval_s, pixel_aspect=feed.pixel_aspect
        )

    def _record(self) -> None:
        @contextmanager
        def open_file(path: Path, owner: str | None) -> Iterator[Encoder]:
            self._path = path
            with self.run.files.writing(path) as place, self._encoder(place) as encoder:
                yield encoder

        encoder = None
        with Writers(self.target, open_file) as files:
            for image, time_s in self._images():
                encoder = files[self.name]
                encoder.write(image, time_s)
            if encoder and self._live:  # Its last frames may have been dropped.
                encoder.end_s = max(encoder.end_s, self.feed.newest_time_s)

    def _publish(self, url: RtspUrl) -> None:
        images, reported = self._images(), None
        while True:
            try:
                with self._encoder(url) as encoder:
                    for image, time_s in images:
                        encoder.write(image, time_s)
                        reported, self._unreachable = None, False
                return
            except (av.FFmpegError, OSError) as error:  # It holds the password, so it ends here.
                if (trouble := describe_error(error)) != reported:
                    log.warning("cannot publish to %s: %s; retrying", url.shown, trouble)
                reported, self._unreachable = trouble, True
                if self._closing:
                    return
                time.sleep(RETRY_S)

    def _images(self) -> Iterator[tuple[Image.Image | av.VideoFrame, float]]:
        """Yields until closed. Players hold the last picture, so an outage gets a card."""
        last: tuple[tuple[int, int], float] | None = None  # A size, and time_s less the clock.
        while not (self._closing and self._waiting.empty()):
            try:
                result = self._waiting.get(timeout=NOTICE_INTERVAL_S)
            except Empty:
                if last and self._live and self.feed.state == "no signal":
                    card = Image.new("RGB", last[0])
                    draw_notice(card, "NO SIGNAL")
                    yield card, last[1] + time.monotonic()
                continue
            began, time_s = time.monotonic(), result.time_s or 0.0
            last = (result.width, result.height), time_s - began
            yield annotated(result), time_s
            self.run.observer.stage("annotate", time.monotonic() - began)
