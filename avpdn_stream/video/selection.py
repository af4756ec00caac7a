"""Which of a source's frames a run examines: `--start`, `--end` and `--every`."""

import math
from dataclasses import dataclass

SLACK_S = 1e-6  # times are rounded to this


@dataclass(frozen=True)
class Selection:
    start_s: float = 0.0
    end_s: float = math.inf  # the first time that is left out
    every: int = 1

    @property
    def timed(self) -> bool:
        return self.start_s > 0 or self.end_s < math.inf

    def holds(self, index: int, time_s: float | None) -> bool:
        return index % self.every == 0 and (time_s or 0) >= self.start_s - SLACK_S

    def ends_before(self, time_s: float | None) -> bool:
        return (time_s or 0) >= self.end_s - SLACK_S

    def count(self, frames: int, interval_s: float) -> int:
        """An estimate, for a progress bar."""
        within = min(frames, self.end_s / interval_s) - self.start_s / interval_s
        return math.ceil(max(1, round(within)) / self.every)


EVERYTHING = Selection()
