"""What is kept of repeated timings."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

WARM_UP = 0.25  # of a measurement's length, spent before it


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(float(np.median(values)), float(min(values)), float(max(values)))

    def __format__(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}} to {self.high:{style}})"


def delays_ms(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{n}": round(1000 * float(np.percentile(seconds, n)), 2) for n in (50, 95, 99)}


def rate(steps: Iterator[object], seconds: float, finish: Callable[[], object] = bool) -> float:
    """Steps a second, once warm. `finish` waits for work that the steps only queued."""

    def take(length_s: float) -> float:
        began, count = time.perf_counter(), 0
        while count < 2 or time.perf_counter() - began < length_s:
            next(steps)
            count += 1
        finish()
        return count / (time.perf_counter() - began)

    next(steps)
    take(WARM_UP * seconds)
    return take(seconds)
