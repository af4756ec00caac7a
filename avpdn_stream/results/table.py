"""Stored results as one table, for analysis in a notebook."""

import logging
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas

from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import open_study

_COLUMNS = {
    "feed": "str",
    "frame": "int64",
    "time_s": "float64",
    "wall_time": "datetime64[ms, UTC]",
    "file": "str",
    "width": "int64",
    "height": "int64",
    **dict.fromkeys(("x1", "y1", "x2", "y2", "score"), "float64"),
    "label": "str",
    "track_id": "Int64",
    "confirmed": "bool",
}

log = logging.getLogger(__name__)


def read_boxes(results: str | Path, *, threshold: float | None = None) -> pandas.DataFrame:
    """One row for each box in a results file or a batch's folder, from `threshold` up."""
    path, lowest = Path(results).expanduser(), threshold or 0
    if not path.is_dir():
        return _table(_rows(path, lowest), _COLUMNS)
    recordings = open_study(path).recordings
    for each in recordings:
        if not each.results:
            log.warning("%s: is not in the table: %s", each.name, each.flag)
    rows = ((r.name, *row) for r in recordings if r.results for row in _rows(r.results, lowest))
    return _table(rows, {"recording": "str"} | _COLUMNS)


def _rows(path: Path, lowest: float) -> Iterator[tuple[object, ...]]:
    for each in StoredResults(path):
        frame = each.feed, each.frame, each.time_s, each.wall_time, each.file
        for box in each.above(lowest).boxes:
            found = *box.xyxy, box.score, box.label, box.track_id, box.confirmed
            yield *frame, each.width, each.height, *found


def _table(rows: Iterable[tuple[object, ...]], types: dict[str, str]) -> pandas.DataFrame:
    return pandas.DataFrame(list(rows), columns=[*types], dtype=object).astype(types)
