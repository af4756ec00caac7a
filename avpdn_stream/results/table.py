"""Stored results as one table, for analysis in a notebook."""

from pathlib import Path

import pandas  # type: ignore[import-untyped]

from avpdn_stream.results.stored import StoredResults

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


def read_boxes(results: str | Path, *, threshold: float | None = None) -> pandas.DataFrame:
    """One row for each box in a results file, or for each that scores at least `threshold`."""
    rows = [
        (
            *(each.feed, each.frame, each.time_s, each.wall_time, each.file),
            *(each.width, each.height, *box.xyxy, box.score, box.label),
            *(box.track_id, box.confirmed),
        )
        for each in StoredResults(Path(results).expanduser())
        for box in each.boxes
        if box.score >= (threshold or 0)
    ]
    return pandas.DataFrame(rows, columns=[*_COLUMNS], dtype=object).astype(_COLUMNS)
