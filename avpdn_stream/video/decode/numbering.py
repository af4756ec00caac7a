"""Gives a file's decoded frames their true numbers and times, also around damage."""

from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter

import av

from avpdn_stream.video.decode.decoding import Stamped

DAMAGE_REACH = 32  # With reordering and threads, a fault may show this many frames later.
REORDER_DEPTH = 16


class Numbering:
    def __init__(self, interval_s: float, note_damage: Callable[[str], None]) -> None:
        self.clock, self.index, self.note_damage = Clock(interval_s), -1, note_damage
        self._last_fault: int | None = None

    def damaged(self, fault: str) -> None:
        if not self._near_fault:
            self.note_damage(
                f"near frame {self.index + 1} ({self.clock.now_s or 0:.2f} s): {fault}"
            )
        self._last_fault = self.index

    @property
    def _near_fault(self) -> bool:
        return self._last_fault is not None and self.index - self._last_fault <= DAMAGE_REACH

    def number(
        self,
        decoded: Iterable[Stamped],
        start_s: float | None,
        count_between: Callable[[float, float], int | None],
    ) -> Iterator[tuple[av.VideoFrame, int, float]]:
        """`start_s` is the stream's first stamp, which counts even if its frame is lost.

        `count_between` gives the number of packets between two stamps, if it knows.
        """
        clock = self.clock
        for frame, stamp_s in self._in_order(decoded):
            lost_start = self._near_fault and clock.now_s is None
            if (
                lost_start
                and start_s is not None
                and (stamp_s or 0) > start_s + clock.interval_s / 2
            ):
                clock.tick(start_s)
                self.index = 0
            before_s, time_s, step = clock.now_s, clock.tick(stamp_s), 1
            if self._near_fault and before_s is not None:  # Lost frames leave a gap.
                gap_s = time_s - before_s
                lost = None if stamp_s is None else count_between(stamp_s - gap_s, stamp_s)
                step = max(1, round(gap_s / clock.interval_s)) if lost is None else 1 + lost
            self.index += step
            if self._last_fault is not None:
                self._last_fault += step - 1
            yield frame, self.index, time_s

    def _in_order(self, decoded: Iterable[Stamped]) -> Iterator[Stamped]:
        """After a lost keyframe, a decoder gives frames out of order for a while."""
        held: list[Stamped] = []
        for frame, stamp_s in decoded:
            if (
                stamp_s is None
                or not self._near_fault
                or (held and stamp_s < (held[0][1] or 0) - 2)
            ):
                yield from held
                held = []
                yield frame, stamp_s
                continue
            held.append((frame, stamp_s))
            held.sort(key=itemgetter(1))
            if len(held) > REORDER_DEPTH:
                yield held.pop(0)
        yield from held


class Clock:
    """Turns timestamps into times that start at 0 and never decrease."""

    def __init__(self, interval_s: float) -> None:
        self.interval_s = interval_s
        self.now_s: float | None = None
        self._offset_s: float | None = None

    def tick(self, stamp_s: float | None) -> float:
        """The time of the next frame. Without a stamp, or after a jump back, one interval on."""
        time_s = 0.0 if self.now_s is None else self.now_s + self.interval_s
        if stamp_s is not None:
            if self._offset_s is None or stamp_s + self._offset_s < (self.now_s or 0) - 1e-6:
                self._offset_s = time_s - stamp_s
            time_s = max(stamp_s + self._offset_s, self.now_s or 0.0)
        self.now_s = time_s
        return round(time_s, 6)

    def restart(self, outage_s: float) -> None:
        """New stamps are unrelated to the old ones, and begin `outage_s` after the last frame."""
        self._offset_s = None
        if self.now_s is not None:
            self.now_s += max(0.0, outage_s - self.interval_s)
