"""Lays out a recording's timeline. Every position is a percentage of its width."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from avpdn_stream.results.findings import Finding
from avpdn_stream.results.procedure import Procedure

BUTTON = 6.0  # A numbered button is this wide at most, which is 40 pixels on a tablet.
UNKNOWN_REST = 0.08  # A recording that goes on after its records gets this much more room.
COLUMNS = 1000  # The chart of scores has this many, however long the recording is.
_TICK_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)


class Bar(NamedTuple):
    left: float
    width: float


class Mark(NamedTuple):
    finding: Finding
    bar: Bar
    button_left: float


class Timeline:
    def __init__(self, procedure: Procedure, findings: Sequence[Finding]) -> None:
        """The procedure must have at least one frame."""
        stretches = procedure.stretches
        self._start_s, end_s = stretches[0].start_s, stretches[-1].end_s
        length_s = max(end_s - self._start_s, 1e-3)
        self._span_s = length_s * (1 if procedure.reaches_end else 1 + UNKNOWN_REST)
        self.stretches = [(each, self._bar(each.start_s, each.end_s)) for each in stretches]
        self.rest = None if procedure.reaches_end else self._bar(end_s, np.inf)
        self.lanes = self._lanes(findings)
        tick = next((each for each in _TICK_STEPS if length_s / each <= 10), int(length_s / 10))
        ticks = range(int(np.ceil(self._start_s / tick)) * tick, int(end_s) + 1, tick)
        self.ticks = [(self.at(each), each) for each in ticks if self.at(each) < 96]
        self.peaks = self._peaks(procedure)

    def at(self, time_s: float) -> float:
        return round(min(max(100 * (time_s - self._start_s) / self._span_s, 0), 100), 3)

    def _bar(self, start_s: float, end_s: float) -> Bar:
        return Bar(self.at(start_s), round(self.at(end_s) - self.at(start_s), 3))

    def _lanes(self, findings: Sequence[Finding]) -> list[list[Mark]]:
        """Puts each sighting in the first lane that has room for both its bar and its button."""
        marks = []
        for each in findings:
            if each.start_s is not None and each.end_s is not None:
                bar = self._bar(each.start_s, each.end_s)
                marks.append(Mark(each, bar, min(bar.left, 100 - BUTTON)))
        lanes: list[list[Mark]] = []
        for mark in sorted(marks, key=lambda each: each.bar.left):
            for lane in lanes:
                if max(sum(lane[-1].bar), lane[-1].button_left + BUTTON) < mark.button_left:
                    lane.append(mark)
                    break
            else:
                lanes.append([mark])
        return lanes

    def _peaks(self, procedure: Procedure) -> list[tuple[int, int, int]]:
        """Returns the column, the width in columns and the best score out of 100 of each bar."""
        shares = (np.asarray(procedure.times_s) - self._start_s) / self._span_s
        columns = np.clip(shares * COLUMNS, 0, COLUMNS - 1).astype(int)
        best = np.zeros(COLUMNS)
        np.maximum.at(best, columns, procedure.scores)
        gaps = np.diff(columns)
        width = max(2, int(np.ceil(np.median(gaps))) + 1) if len(gaps) else COLUMNS
        return [(int(at), width, round(100 * best[at])) for at in np.flatnonzero(best)]
