"""CSV with one row for each box, and one for each frame that has none."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from avpdn_stream.exports.names import Classes
from avpdn_stream.results import Result, iso
from avpdn_stream.tables import write_table

_OF_FRAME = ("feed", "frame", "time_s", "wall_time", "file", "width", "height")
_OF_BOX = ("x1", "y1", "x2", "y2", "score", "label", "track_id", "confirmed")


def write_csv(results: Iterable[Result], classes: Classes, out: Path) -> None:
    write_table(out, _OF_FRAME + _OF_BOX, (row for result in results for row in _rows(result)))


def _rows(result: Result) -> Iterator[tuple[object, ...]]:
    when = (result.time_s, result.wall_time and iso(result.wall_time))
    frame = (result.feed, result.frame, *when, result.file, result.width, result.height)
    for box in result.boxes:
        confirmed = None if result.time_s is None else box.confirmed
        yield *frame, *box.xyxy, box.score, box.label, box.track_id, confirmed
    if not result.boxes:
        yield *frame, *[None] * len(_OF_BOX)
