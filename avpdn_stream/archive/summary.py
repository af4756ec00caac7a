"""`summary.csv`: one row for each recording of a batch."""

from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.files import replacing
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.core.tables import write_table
from avpdn_stream.results.study import SUMMARY as NAME


class Row(NamedTuple):
    file: str
    status: str  # It is the run file's status, or `conflict` or `pending`.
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
