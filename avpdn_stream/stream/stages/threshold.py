"""Drops the boxes that are too weak to be written."""

import math

from avpdn_stream.core.records import Result


class Threshold:
    """With `weak_s`, a confirmed track keeps its best box that long after its last strong one."""

    def __init__(self, threshold: float, weak_s: float | None = None) -> None:
        self.threshold, self.weak_s = threshold, weak_s
        self._weak_until_s: dict[int | None, float] = {}

    def __call__(self, result: Result) -> Result:
        kept, shown, now_s = [], set(), result.time_s or 0.0
        for track_id in result.ended_tracks:
            self._weak_until_s.pop(track_id, None)
        for box in result.boxes:
            if box.score >= self.threshold:
                if box.confirmed and self.weak_s is not None:
                    self._weak_until_s[box.track_id] = now_s + self.weak_s
            elif box.track_id in shown or now_s > self._weak_until_s.get(box.track_id, -math.inf):
                continue
            kept.append(box)
            shown.add(box.track_id)
        result.boxes = kept
        return result

    def flush(self) -> None:
        self._weak_until_s.clear()
