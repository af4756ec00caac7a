"""Decides whether a frame shows the inside of the body, and drops the boxes of any other."""

import math

from avpdn_stream.core.records import Result

# These are probabilities of `inside`. A wrong `outside` hides a polyp, so doubt counts as inside.
DOUBT = 0.3
SURELY_NOT, SURELY = 0.05, 0.9
MEMORY_S = 0.4  # The time constant of the average over recent frames.


class SceneFilter:
    """A frame that leaves no doubt goes by itself. In video, any other goes by the recent ones."""

    def __init__(self) -> None:
        self._average, self._previous_s = 0.0, -math.inf

    def __call__(self, result: Result) -> Result:
        if result.scene_scores is None:
            return result
        inside, outside, blank = result.scene_scores
        if result.time_s is not None:
            kept = math.exp(min(0, self._previous_s - result.time_s) / MEMORY_S)
            self._average = kept * self._average + (1 - kept) * inside
            self._previous_s = result.time_s
            inside = self._average if SURELY_NOT < inside < SURELY else inside
        if inside >= DOUBT:
            result.scene = "inside"
        else:
            result.scene, result.boxes = "outside" if outside >= blank else "blank", []
        return result
