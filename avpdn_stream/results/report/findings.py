"""Condenses results into what a reviewer looks at: scores over time, and sightings."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.records import Result


def position(result: Result) -> float:
    """Seconds into a video, or a still's number."""
    return result.frame if result.time_s is None else result.time_s


@dataclass(slots=True)
class Card:
    """A confirmed track, or a still with a box."""

    start: float
    end: float
    best: Result
    box: Box
    confirmed: bool


@dataclass
class Findings:
    """Of one feed."""

    stills: bool
    positions: "array[float]" = field(default_factory=lambda: array("d"))
    scores: "array[float]" = field(default_factory=lambda: array("f"))  # each frame's best
    _cards: dict[int, Card] = field(default_factory=dict)

    @property
    def cards(self) -> list[Card]:
        return [card for card in self._cards.values() if card.confirmed]

    def add(self, result: Result) -> None:
        now = position(result)
        self.positions.append(now)
        self.scores.append(max((box.score for box in result.boxes), default=0))
        for box in result.boxes:
            if (key := result.frame if self.stills else box.track_id) is None:
                continue
            card = self._cards.setdefault(key, Card(now, now, result, box, self.stills))
            card.end, card.confirmed = now, card.confirmed or box.confirmed
            if box.score > card.box.score:
                card.best, card.box = result, box


def gather(results: Iterable[Result]) -> dict[str, Findings]:
    feeds: dict[str, Findings] = {}
    for result in results:
        if result.feed not in feeds:
            feeds[result.feed] = Findings(stills=result.time_s is None)
        feeds[result.feed].add(result)
    return feeds
