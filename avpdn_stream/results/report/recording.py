"""The page that an endoscopist reads in place of the video: scores over time, and sightings."""

import logging
from array import array
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.records import Result
from avpdn_stream.results.pictures import reopen_source, with_pictures
from avpdn_stream.results.report.page import write_page
from avpdn_stream.results.report.thumbnails import thumbnail
from avpdn_stream.results.stored import StoredResults

_WIDTH, _HEIGHT = 1120, 110
_TICK_STEPS = (1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1200, 1800, 3600, 7200, 21600, 86400)
_GAP_S = 1.5  # A stretch this much longer than the usual time between frames was not examined.

log = logging.getLogger(__name__)


@dataclass(slots=True)
class Card:
    """A confirmed track, or a still with a box."""

    start: float
    end: float
    best: Result
    box: Box
    confirmed: bool


class Findings:
    """What the page shows of one feed. A position is a time in seconds, or a still's number."""

    def __init__(self, stills: bool) -> None:
        self.stills, self.positions, self.scores = stills, array("d"), array("f")
        self.images: dict[int, str | None] = {}
        self._cards: dict[int, Card] = {}

    @property
    def cards(self) -> list[Card]:
        return [card for card in self._cards.values() if card.confirmed]

    def add(self, result: Result) -> None:
        now = result.frame if result.time_s is None else result.time_s
        self.positions.append(now)
        self.scores.append(max((box.score for box in result.boxes), default=0))
        for box in result.boxes:
            if (key := result.frame if self.stills else box.track_id) is None:
                continue
            card = self._cards.setdefault(key, Card(now, now, result, box, self.stills))
            card.end, card.confirmed = now, card.confirmed or box.confirmed
            if box.score > card.box.score:
                card.best, card.box = result, box

    def chart(self) -> dict[str, object]:
        """Lays out the timeline, whose size does not depend on the video's length."""
        order = np.argsort(self.positions, kind="stable")
        positions, scores = np.asarray(self.positions)[order], np.asarray(self.scores)[order]
        step = float(np.median(np.diff(positions))) if len(positions) > 1 else 1.0
        start, span = positions[0], max(positions[-1] + step - positions[0], 1e-3)

        def bar(begin: float, end: float, least: float = 1) -> tuple[float, float]:
            x1, x2 = (_WIDTH * (each - start) / span for each in (begin, end))
            return round(x1, 1), round(max(least, x2 - x1), 1)

        gaps = np.flatnonzero(np.diff(positions) > step + _GAP_S)[:_WIDTH]
        firsts = np.unique(((positions - start) / span * _WIDTH).astype(int), return_index=True)[1]
        peaks = zip(positions[firsts], np.maximum.reduceat(scores, firsts), strict=True)
        tick = next((each for each in _TICK_STEPS if span / each <= 12), int(span / 10))
        ticks = range(int(np.ceil(start / tick)) * tick, int(start + span) + 1, tick)
        return {
            "gaps": [bar(positions[gap] + step, positions[gap + 1]) for gap in gaps],
            "peaks": [(bar(at, at + step), round(_HEIGHT * peak)) for at, peak in peaks if peak],
            "marks": [bar(card.start, card.end + step, 4) for card in self.cards],
            "ticks": [(bar(at, at)[0], at) for at in ticks],
        }


def write_report(
    stored: StoredResults, out: Path, source: Path | None, pictures: bool, only: str | None = None
) -> None:
    feeds: dict[str, Findings] = {}
    for result in stored.select(only, None, one=source is not None):
        if result.feed not in feeds:
            feeds[result.feed] = Findings(stills=result.time_s is None)
        feeds[result.feed].add(result)
    warnings, run = [], stored.run
    if stored.status != "complete":
        warnings.append(f"Status: {stored.status}. Part of the video may be left out.")
    for about in (each for each in stored.sources if only in (None, each.feed)):
        warnings += [f"Feed {about.feed} is damaged {place}" for place in about.damage]
        if about.feed not in feeds:
            warnings.append(f"No frame of feed {about.feed} was examined.")
        elif run and run.settings.threshold > run.settings.alert_threshold:
            counted = f"The run counted {about.sightings} sightings in feed {about.feed}."
            warnings.append(f"{counted} Those below the threshold have no card.")
    for feed, findings in feeds.items():
        if pictures and (best := {card.best.frame: card.best for card in findings.cards}):
            try:
                video = reopen_source(stored, feed, source)
                for result in with_pictures((best[frame] for frame in sorted(best)), video):
                    findings.images[result.frame] = thumbnail(result, video.pixel_aspect)
            except SourceError as error:
                if source:
                    raise
                log.warning("pictures are missing: %s", error)
                warnings.append(f"Pictures are missing: {str(error).rpartition(': ')[2]}")
    title = stored.path.name.removesuffix(".jsonl")
    write_page(out, "recording.html", title=title, run=run, warnings=warnings, feeds=feeds)
