"""Follows boxes from frame to frame, and confirms those that last.

A moving scope can carry a polyp clear of its last box, which overlap-based trackers take for a new
object. Here a box joins the nearest track within a reach that grows with the time since that track
was seen. Everything is in seconds and in fractions of the picture area.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.records import Result
from avpdn_stream.core.sightings import Sighting, Sightings

# Beyond half a box's size, these cover over 99% of the moves that bench/tracking.py measures.
REACH = 0.08
REACH_PER_S = 1.0
MAX_REACH = 0.5
WEAK_SHARE = 0.5  # of the alert threshold: such a box keeps a track going, but cannot confirm it
NESTED = 0.7  # share of the smaller box inside the larger, for both to be on one polyp
USUAL_STEP_S = 0.5
EXIT_S = 0.5  # This long outside the body ends every track, whatever the hold.
_EPSILON_S = 1e-4


@dataclass(slots=True, eq=False)
class Track:
    id: int
    seen_s: float
    place: tuple[float, float, float]  # centre x, centre y, size
    evidence_s: float = 0.0
    confirmed: bool = False


def _place(box: Box, area: Rect) -> tuple[float, float, float]:
    x1, y1, x2, y2 = box.xyxy
    size = math.sqrt((x2 - x1) * (y2 - y1) / area.size)
    return (x1 + x2) / 2 / area.width, (y1 + y2) / 2 / area.height, size


def _nested(first: Box, second: Box) -> bool:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.xyxy, second.xyxy
    shared = max(0, min(ax2, bx2) - max(ax1, bx1)) * max(0, min(ay2, by2) - max(ay1, by1))
    return shared > NESTED * min((ax2 - ax1) * (ay2 - ay1), (bx2 - bx1) * (by2 - by1))


class Tracker:
    """The stage that sets `track_id` and `confirmed` on one feed's boxes. It passes stills on."""

    def __init__(self, *, alert_threshold: float, confirm_s: float, hold_s: float) -> None:
        self.strong, self.weak = alert_threshold, WEAK_SHARE * alert_threshold
        self.confirm_s, self.hold_s = confirm_s, hold_s
        self._tracks: list[Track] = []
        self._ids = count(1)
        self._previous_s, self._step_s, self._inside_s = -math.inf, math.inf, -math.inf

    def __call__(self, result: Result) -> Result:
        if (now_s := result.time_s) is None:
            return result
        boxes, step_s = result.boxes, now_s - self._previous_s
        result.ended_tracks = self._expire(now_s, step_s, outside=result.scene == "outside")
        self._previous_s, self._step_s = now_s, step_s
        leader_of: dict[int, int] = {}  # For each box that is followed, the best box on its polyp.
        for position, box in enumerate(boxes):
            if box.score >= self.weak:
                better = (other for other in leader_of.values() if _nested(box, boxes[other]))
                leader_of[position] = next(better, position)
        places = {leader: _place(boxes[leader], result.roi) for leader in leader_of.values()}
        track_of = self._match(places, boxes, now_s)
        for track in self._tracks:
            if track not in track_of.values():
                track.evidence_s = max(0.0, track.evidence_s - step_s)
        for leader, place in places.items():
            strong = boxes[leader].score >= self.strong
            if leader in track_of:
                track = track_of[leader]
                track.seen_s, track.place = now_s, place
                track.evidence_s = max(0.0, track.evidence_s + (step_s if strong else -step_s / 2))
            else:
                track = track_of[leader] = Track(next(self._ids), now_s, place)
                self._tracks.append(track)
            track.confirmed |= strong and track.evidence_s >= self.confirm_s - _EPSILON_S
        result.boxes = marked = list(boxes)
        for position, leader in leader_of.items():
            box, track = boxes[position], track_of[leader]
            marked[position] = Box(box.xyxy, box.score, box.label, track.id, track.confirmed)
        return result

    def flush(self) -> None:
        self._tracks = []

    def _expire(self, now_s: float, step_s: float, *, outside: bool) -> list[int]:
        # The hold is never shorter than the usual time between frames, or nothing could last.
        usual = step_s <= max(USUAL_STEP_S, 2 * self._step_s)
        oldest_s = min(now_s - self.hold_s - _EPSILON_S, self._previous_s if usual else math.inf)
        if not outside:
            self._inside_s = now_s
        elif now_s - self._inside_s >= EXIT_S:
            oldest_s = math.inf
        if ended := [track.id for track in self._tracks if track.seen_s < oldest_s]:
            self._tracks = [track for track in self._tracks if track.seen_s >= oldest_s]
        return ended

    def _match(
        self, places: dict[int, tuple[float, float, float]], boxes: list[Box], now_s: float
    ) -> dict[int, Track]:
        candidates = []
        for order, track in enumerate(self._tracks):
            unseen_s = now_s - track.seen_s
            reach = min(MAX_REACH, REACH + REACH_PER_S * unseen_s)
            for position, (x, y, size) in places.items():
                distance = math.dist((x, y), track.place[:2])
                if distance - (size + track.place[2]) / 4 <= reach:
                    cost = distance + abs(size - track.place[2]) + 0.2 * unseen_s
                    # Strong boxes choose first, and confirmed tracks before passing ones.
                    rank = (boxes[position].score < self.strong, cost - 0.1 * track.confirmed)
                    candidates.append((rank, position, order))
        track_of: dict[int, Track] = {}
        taken = set()
        for _, position, order in sorted(candidates):
            if position not in track_of and order not in taken:
                track_of[position] = self._tracks[order]
                taken.add(order)
        return track_of


class SightingReporter:
    """The stage that reports each confirmed track once it has ended."""

    def __init__(self, sightings: Sightings, report: Callable[[Sighting], object]) -> None:
        self.sightings, self.report = sightings, report

    def __call__(self, result: Result) -> Result:
        self.sightings.add(result)
        for sighting in self.sightings.end(result.ended_tracks):
            self.report(sighting)
        return result

    def flush(self) -> None:
        for sighting in self.sightings.end():
            self.report(sighting)
