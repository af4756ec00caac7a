"""The pictures of a report's cards. Each marks its card's own box and no other."""

import base64
import io
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image, ImageDraw

from avpdn_stream.core.boxes import Box
from avpdn_stream.core.records import Result
from avpdn_stream.render.masking import Corners, SafePicture, Withheld
from avpdn_stream.render.overlay import CONFIRMED
from avpdn_stream.results.findings import Finding
from avpdn_stream.results.pictures import safe_pictures
from avpdn_stream.results.stored import StoredResults

MOMENTS = 4  # They are spread evenly from a sighting's first frame to its last.
BEST_HEIGHTS, MOMENT_HEIGHT, CLOSE_UP_SIDE = (360, 900), 400, 480
CLOSE_UP_MARGIN = 0.35  # This share of the box's longer side is shown around it.


class Shot(NamedTuple):
    url: str
    frame: int
    time_s: float | None


@dataclass
class Card:
    finding: Finding
    best: Shot | None = None
    close_up: Shot | None = None
    moments: list[Shot] = field(default_factory=list)
    withheld: str = ""  # This says why the best frame is not shown.
    covered: bool = False  # Masking has blacked out much of the box on the best frame.

    @property
    def pictures(self) -> int:
        return bool(self.best) + bool(self.close_up) + len(self.moments)


def add_pictures(
    cards: Sequence[Card], stored: StoredResults, feed: str, source: Path | None
) -> None:
    """If it raises SourceError, the cards keep the pictures that they got until then."""
    results: dict[int, Result] = {}
    wanted: dict[int, list[tuple[Card, Corners]]] = defaultdict(list)
    for card, result, xyxy in _choose_frames(cards, stored, feed):
        # Where only a close-up may be shown, it is cut around these boxes.
        shown = results.setdefault(result.frame, replace(result, boxes=[]))
        shown.boxes.append(Box(xyxy, 1.0, card.finding.label))
        wanted[result.frame].append((card, xyxy))
    for picture in safe_pictures(stored, feed, [results[n] for n in sorted(results)], source):
        for card, xyxy in wanted[picture.result.frame]:
            _add(card, picture, xyxy)


def _choose_frames(
    cards: Sequence[Card], stored: StoredResults, feed: str
) -> Iterator[tuple[Card, Result, Corners]]:
    """Yields each card's best frame, and the first frame with its box in each part of its span."""
    by_frame: dict[int, list[Card]] = defaultdict(list)
    by_track: dict[int, tuple[Card, list[float]]] = {}
    for card in cards:
        first, last, track_id = (
            card.finding.start_frame,
            card.finding.end_frame,
            card.finding.track_id,
        )
        by_frame[card.finding.best_frame].append(card)
        card.withheld = "This frame is not in the results."
        if track_id is not None:
            due = [first + (last - first) * step / (MOMENTS - 1) for step in range(MOMENTS)]
            by_track[track_id] = card, due
    for result in (each for each in stored if each.feed == feed):
        for card in by_frame.get(result.frame, ()):
            card.withheld = ""
            yield card, result, card.finding.xyxy
        for box in result.boxes:  # A track's best box comes first.
            if box.track_id in by_track:
                card, due = by_track[box.track_id]
                if due and due[0] <= result.frame != card.finding.best_frame:
                    due[:] = [frame for frame in due if frame > result.frame]
                    yield card, result, box.xyxy


def _add(card: Card, picture: SafePicture | Withheld, xyxy: Corners) -> None:
    result = picture.result
    is_best = result.frame == card.finding.best_frame
    if isinstance(picture, Withheld) or (box := picture.locate(xyxy)) is None:
        if is_best:
            outside = "The box is not on the part of the picture that can be shown."
            card.withheld = picture.reason if isinstance(picture, Withheld) else outside
        return

    def shot(view: Corners, height: int) -> Shot:
        return Shot(_data_url(_draw(picture, box, view, height)), result.frame, result.time_s)

    rows, columns, _ = picture.pixels.shape
    if is_best:
        card.best = shot((0, 0, columns, rows), sorted([*BEST_HEIGHTS, rows])[1])
        x1, y1, x2, y2 = map(int, box)
        card.covered = bool(picture.pixels[y1 : y2 + 1, x1 : x2 + 1].any(2).mean() < 0.5)
    else:
        card.moments.append(shot((0, 0, columns, rows), MOMENT_HEIGHT))
    if is_best or not card.close_up:  # Another moment stands in if the best frame is withheld.
        card.close_up = shot(_around(box, picture), CLOSE_UP_SIDE)


def _around(box: Corners, picture: SafePicture) -> Corners:
    """Returns a view around the box, which is square as far as the picture has room."""
    (x1, y1, x2, y2), (rows, columns, _) = box, picture.pixels.shape
    longer = max((x2 - x1) * picture.pixel_aspect, y2 - y1)
    side = max(longer * (1 + 2 * CLOSE_UP_MARGIN), rows / 6)
    width, height = min(side / picture.pixel_aspect, columns), min(side, rows)
    left = min(max(0, (x1 + x2 - width) / 2), columns - width)
    top = min(max(0, (y1 + y2 - height) / 2), rows - height)
    return left, top, min(columns, left + width), min(rows, top + height)


def _draw(picture: SafePicture, box: Corners, view: Corners, height: int) -> Image.Image:
    """Scales that view of the picture, and draws a frame around the box and never on it."""
    left, top, right, bottom = view
    scale_y = height / max(bottom - top, (right - left) / 2)
    scale_x = scale_y * picture.pixel_aspect
    size = max(2, round((right - left) * scale_x)), max(2, round((bottom - top) * scale_y))
    image = Image.fromarray(picture.pixels).resize(size, Image.Resampling.BICUBIC, view)
    x1, x2 = ((x - left) * scale_x for x in box[::2])
    y1, y2 = ((y - top) * scale_y for y in box[1::2])
    unit, draw = max(3, round(height / 130)), ImageDraw.Draw(image)
    for ink, gap, width in (((0, 0, 0), 2 * unit + 1, unit + 2), (CONFIRMED, 2 * unit, unit)):
        near = max(0, x1 - gap), max(0, y1 - gap)
        far = min(size[0] - 1, x2 + gap), min(size[1] - 1, y2 + gap)
        draw.rectangle((*near, *far), outline=ink, width=width)
    return image


def _data_url(image: Image.Image) -> str:
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
