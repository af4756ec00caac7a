"""`summary.csv`: one row for each recording of a batch."""

import csv
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import replacing
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.core.tables import from_text, write_table

NAME = "summary.csv"


class Row(NamedTuple):
    file: str
    status: str  # a run file's, or conflict, or pending
    cause: str = ""
    frames: int | None = None
    sightings: int | None = None
    frames_per_s: float | None = None

    @classmethod
    def of_run(cls, name: str, run: RunFile) -> "Row":
        (source,), frames = run.sources, run.records
        assert run.started and run.ended
        taken = datetime.fromisoformat(run.ended) - datetime.fromisoformat(run.started)
        speed = round(frames / max(taken.total_seconds(), 1e-3), 1)
        cause = run.error or "; ".join(source.damage)
        return cls(name, run.status, cause, frames, source.sightings, speed)


def write_summary(out_dir: Path, rows: Iterable[Row]) -> None:
    with replacing(out_dir / NAME) as draft:
        write_table(draft, Row._fields, rows)


def read_summary(out_dir: Path) -> list[dict[str, str]]:
    path = out_dir / NAME
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if not set(Row._fields) <= set(rows.fieldnames or ()):
            raise AvpdnError(f"{path}: is not as batch wrote it; run the batch again to restore it")
        return [{name: from_text(row[name]) for name in Row._fields} for row in rows]
