"""Decoding alone, and the whole pipeline on files and on live feeds."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from avpdn_stream.benchmark.figures import WARM_UP, Spread, delays_ms, rate
from avpdn_stream.benchmark.machine import wait_for
from avpdn_stream.benchmark.replay import Replay
from avpdn_stream.core.records import Result
from avpdn_stream.detector import Detector
from avpdn_stream.pipeline import Pipeline

# Live feeds are held if this share of their frames is examined, and 95% of those this soon.
HELD_SHARE, HELD_MS = 0.98, 100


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
        return self._repeat(lambda: self._replay().frames(Event()))

    def files(self, feeds: int) -> dict[str, Any]:
        return {
            "feeds": feeds,
            "frames_per_s": self._repeat(lambda: self._results(feeds, live=False)),
        }

    def live(self, feeds: int) -> dict[str, Any]:
        """A frame's delay runs from when a camera would have delivered it, so decoding counts."""
        delays, length_s = list[float](), self.seconds * self.repeats
        numbers: dict[str, list[int]] = {str(feed): [] for feed in range(feeds)}
        with closing(self._results(feeds, live=True)) as results:
            next(results)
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

    def _results(self, feeds: int, *, live: bool) -> Any:
        sources = [self._replay(phase=feed / feeds if live else None) for feed in range(feeds)]
        settings = replace(self.detector.settings, decoder="pyav")  # leaves each as it was chosen
        results: Iterator[Result] = iter(
            Pipeline(*sources, settings=settings, detector=self.detector)
        )
        return results

    def _repeat(self, start: Callable[[], Any]) -> Spread:
        with closing(start()) as steps:
            finish = partial(wait_for, self.detector.engine.device)
            return Spread.of([rate(steps, self.seconds, finish) for _ in range(self.repeats)])
