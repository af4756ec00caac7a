"""`summary.csv` and `sightings.csv`, as a batch writes them while it runs."""

from collections.abc import Iterable
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.run_file import RunFile
from avpdn_stream.results.findings import Findings, examine, write_tables
from avpdn_stream.results.study import FINISHED, Recording, cause_of
from avpdn_stream.results.study import SUMMARY as NAME
from avpdn_stream.sinks.paths import fill

__all__ = ["NAME", "Row", "write_summary"]


class Row(NamedTuple):
    file: str
    status: str  # It is the run file's status, or `conflict` or `pending`.
    cause: str = ""
    frames: int | None = None
    sightings: int | None = None
    frames_per_s: float | None = None
    findings: Findings | None = None  # This gives the other columns, and the rows of sightings.

    @classmethod
    def of_run(cls, name: str, run: RunFile) -> "Row":
        """Reads the records as well, so a worker calls it and not the process that lists them."""
        (source,), frames = run.sources, run.records
        assert run.started and run.ended
        taken = datetime.fromisoformat(run.ended) - datetime.fromisoformat(run.started)
        speed = round(frames / max(taken.total_seconds(), 1e-3), 1)
        row = cls(name, run.status, cause_of(run, source.feed), frames, source.sightings, speed)
        results = fill(str(getattr(run.settings, "out", "")), source.feed, 0)
        still_there = results.is_file() and RunFile.beside(results) == run
        return row._replace(findings=_findings(row, results)) if still_there else row


def _findings(row: Row, results: Path) -> Findings:
    finished = results if row.status in FINISHED else None
    recording = Recording(name=row.file, results=finished, status=row.status, cause=row.cause)
    return examine(recording).findings


# A row has no findings yet if its results have moved since the run, or if it has no results.
_remembered_findings = cache(_findings)


def write_summary(out_dir: Path, rows: Iterable[Row]) -> None:
    listed = []
    for row in rows:
        cells = row._asdict()
        findings = cells.pop("findings") or _remembered_findings(row, out_dir / f"{row.file}.jsonl")
        listed.append((cells, findings))
    write_tables(out_dir, listed)
