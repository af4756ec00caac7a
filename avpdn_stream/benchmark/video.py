"""Decoding alone, and the whole pipeline on files and on live feeds."""

import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from avpdn_stream.benchmark.timing import WARM_UP, Spread, delays_ms, rate, wait_for
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.detector import Detector
from avpdn_stream.pipeline import Pipeline
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.decoder_choice import choose_decoder
from avpdn_stream.video.sources.opening import open_source

# Live feeds are held if this share of their frames is examined, and 95% of those this soon.
HELD_SHARE, HELD_MS = 0.98, 100


class Replay(Source):
    """Plays a recording over and over: as fast as it is taken, or at its own rate like a camera."""

    def __init__(
        self, path: Path, decoder: str, device: str, *, phase: float | None = None
    ) -> None:
        """It is live if it has a `phase`, which is a share of the time between frames."""
        inner = open_source("0", path, fps=None)
        inner.live = self.live = phase is not None
        self.inner = inner = choose_decoder(inner, decoder, device)
        super().__init__(inner.label, inner.decoder)
        self.stills, self.interval_s, self.phase = inner.stills, inner.interval_s, phase or 0.0
        self.ready = 0
        if inner.decoder == "dali":
            inner.endless = True  # type: ignore[attr-defined]

    def preview(self) -> Iterable[Picture]:
        return () if self.live else self.inner.preview()

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        index, due = 0, None
        while not stop.is_set():
            first = index
            with closing(self.inner.frames(stop)) as frames:
                for frame in frames:
                    self.decoder, self.ready = self.inner.decoder, getattr(self.inner, "ready", 0)
                    frame.frame, frame.arrived = index, due
                    frame.time_s = None if self.stills else index * self.interval_s
                    yield frame
                    index += 1
                    if self.live:  # The next is decoded only once a camera would have sent it.
                        due = due or time.monotonic() + self.phase * self.interval_s
                        due += self.interval_s
                        stop.wait(due - time.monotonic())
            if index == first and not stop.is_set():
                raise SourceError(f"{self.label}: none of its frames can be decoded")


class VideoTimer:
    def __init__(self, path: Path, detector: Detector, seconds: float, repeats: int) -> None:
        self.detector, self.seconds, self.repeats = detector, seconds, repeats
        self._replay = partial(Replay, path, detector.settings.decoder, detector.engine.device)

    def describe(self) -> dict[str, Any]:
        source = self._replay()
        with closing(source.frames(Event())) as frames:
            picture = next(frames).picture
        about = {"width": picture.width, "height": picture.height, "decoder": source.decoder}
        length, path = source.inner.expected_frames, source.inner.path
        if source.stills or not (length and path):
            return about
        megabits = 8e-6 * path.stat().st_size / (length * source.interval_s)
        return about | {
            "frames_per_s": round(1 / source.interval_s, 2),
            "megabits_per_s": round(megabits, 1),
        }

    def decoding(self) -> Spread:
        return self._repeat(self._replay().frames(Event()))

    def files(self, feeds: int) -> dict[str, Any]:
        return {"feeds": feeds, "frames_per_s": self._repeat(self._results(feeds, live=False))}

    def live(self, feeds: int) -> dict[str, Any]:
        """A frame's delay runs from when a camera would have delivered it, so decoding counts."""
        delays, length_s = list[float](), self.seconds * self.repeats
        numbers: dict[str, list[int]] = {str(feed): [] for feed in range(feeds)}
        with closing(self._results(feeds, live=True)) as results:
            began = time.monotonic() + WARM_UP * length_s
            for result in results:
                if (elapsed_s := time.monotonic() - began) > 0:
                    assert result.wall_time is not None
                    delays.append((datetime.now(UTC) - result.wall_time).total_seconds())
                    numbers[result.feed].append(result.frame)
                if elapsed_s > length_s:
                    break
        examined = len(delays) / sum(
            each[-1] - each[0] + 1 if each else 1e9 for each in numbers.values()
        )
        delay = delays_ms(delays)
        held = examined >= HELD_SHARE and delay["p95"] <= HELD_MS
        return {"feeds": feeds, "examined": round(examined, 3), "delay_ms": delay, "held": held}

    def _results(self, feeds: int, *, live: bool) -> Generator[Result, None, None]:
        """Returns a running pipeline. Unless it is live, every feed has given its first frame."""
        sources = [self._replay(phase=feed / feeds if live else None) for feed in range(feeds)]
        settings = replace(self.detector.settings, decoder="pyav")  # This keeps each one's decoder.
        results = iter(Pipeline(*sources, settings=settings, detector=self.detector))
        begun = {next(results).feed}
        while len(begun) < feeds and not live:
            begun.add(next(results).feed)
        return results

    def _repeat(self, steps: Generator[Result, None, None]) -> Spread:
        with closing(steps):
            finish = partial(wait_for, self.detector.engine.device)
            return Spread.of([rate(steps, self.seconds, finish) for _ in range(self.repeats)])
