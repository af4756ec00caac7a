"""Follows boxes from frame to frame, and confirms those that last.

A moving scope can carry a polyp clear of its last box, which overlap-based trackers take for a new
object. Here a box joins the nearest track within a reach that grows with the time since that track
was seen. Everything is in seconds and in fractions of the picture area.
"""

import math
from dataclasses import dataclass, replace
from itertools import count

from avpdn_stream.detections import Box
from avpdn_stream.results import Result, Sighting
from avpdn_stream.video.geometry import Rect

# Beyond half a box's size, these cover over 99% of the moves that bench/tracking.py measures.
REACH = 0.08
REACH_PER_S = 1.0
MAX_REACH = 0.5
WEAK_SHARE = 0.5  # of the alert threshold: such a box keeps a track going, but cannot confirm it
NESTED = 0.7  # share of the smaller box inside the larger, for both to be on one polyp
USUAL_STEP_S = 0.5
_EPSILON_S = 1e-4


@dataclass(slots=True)
class Track:
    sighting: Sighting  # so far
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
    """For one feed."""

    def __init__(self, *, alert_threshold: float, confirm_s: float, hold_s: float) -> None:
        self.strong, self.weak = alert_threshold, WEAK_SHARE * alert_threshold
        self.confirm_s, self.hold_s = confirm_s, hold_s
        self.alerts = 0
        self._tracks: list[Track] = []
        self._ended: list[Sighting] = []
        self._ids = count(1)
        self._previous_s, self._step_s = -math.inf, math.inf

    def update(self, result: Result) -> list[Box]:
        """The result's boxes, in the same order, with `track_id` and `confirmed` set."""
        assert result.time_s is not None
        now_s, boxes = result.time_s, result.boxes
        step_s = now_s - self._previous_s
        # The hold is never shorter than the usual time between frames, or nothing could last.
        usual = step_s <= max(USUAL_STEP_S, 2 * self._step_s)
        self.expire(now_s, spare_since_s=self._previous_s if usual else math.inf)
        self._previous_s, self._step_s = now_s, step_s
        leader_of: dict[int, int] = {}  # each box followed -> the best box on the same polyp
        for position, box in enumerate(boxes):
            if box.score >= self.weak:
                better = (other for other in leader_of.values() if _nested(box, boxes[other]))
                leader_of[position] = next(better, position)
        places = {leader: _place(boxes[leader], result.roi) for leader in leader_of.values()}
        track_of = self._match(places, boxes, now_s)
        for track in self._tracks:
            if not any(track is matched for matched in track_of.values()):
                track.evidence_s = max(0.0, track.evidence_s - step_s)
        for leader, place in places.items():
            if leader not in track_of:
                track_of[leader] = self._start(result, boxes[leader], place)
            self._extend(track_of[leader], result, boxes[leader], place, step_s)
        marked = list(boxes)
        for position, leader in leader_of.items():
            track = track_of[leader]
            marked[position] = replace(
                boxes[position], track_id=track.sighting.track_id, confirmed=track.confirmed
            )
        return marked

    def expire(self, now_s: float = math.inf, *, spare_since_s: float = math.inf) -> None:
        """Ends the tracks whose hold has run out by then."""
        alive = []
        for track in self._tracks:
            end_s = track.sighting.end_s
            if now_s - end_s <= self.hold_s + _EPSILON_S or end_s >= spare_since_s:
                alive.append(track)
            elif track.confirmed:
                self._ended.append(track.sighting)
        self._tracks = alive

    def take_ended(self) -> list[Sighting]:
        ended, self._ended = self._ended, []
        return ended

    def _match(
        self, places: dict[int, tuple[float, float, float]], boxes: list[Box], now_s: float
    ) -> dict[int, Track]:
        candidates = []
        for order, track in enumerate(self._tracks):
            unseen_s = now_s - track.sighting.end_s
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

    def _start(self, result: Result, box: Box, place: tuple[float, float, float]) -> Track:
        now_s, frame = self._previous_s, result.frame
        sighting = Sighting(
            feed=result.feed,
            track_id=next(self._ids),
            start_s=now_s,
            confirmed_s=now_s,
            end_s=now_s,
            start_frame=frame,
            end_frame=frame,
            best_frame=frame,
            best_s=now_s,
            box=box,
            start_wall_time=result.wall_time,
        )
        self._tracks.append(Track(sighting, place))
        return self._tracks[-1]

    def _extend(
        self,
        track: Track,
        result: Result,
        box: Box,
        place: tuple[float, float, float],
        step_s: float,
    ) -> None:
        now_s, sighting, strong = self._previous_s, track.sighting, box.score >= self.strong
        if sighting.start_frame != result.frame:
            track.evidence_s = max(0.0, track.evidence_s + (step_s if strong else -step_s / 2))
        if strong and not track.confirmed and track.evidence_s >= self.confirm_s - _EPSILON_S:
            track.confirmed, sighting = True, replace(sighting, confirmed_s=now_s)
            self.alerts += 1
        if box.score > sighting.box.score:
            sighting = replace(sighting, box=box, best_frame=result.frame, best_s=now_s)
        track.place = place
        track.sighting = replace(
            sighting, end_s=now_s, end_frame=result.frame, end_wall_time=result.wall_time
        )
