"""Turns a stream's timestamps into times that start at 0 and never go back."""


class Clock:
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
