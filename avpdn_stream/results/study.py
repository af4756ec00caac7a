"""Reads the folder that `batch` writes."""

import csv
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import printable
from avpdn_stream.core.tables import from_text

SUMMARY = "summary.csv"
_COLUMNS = ("file", "status", "cause", "frames", "sightings")


def read_batch(folder: Path) -> list[tuple[dict[str, str], Path | None]]:
    """Returns each row of the summary, with the path of its finished results below the folder."""
    with (folder / SUMMARY).open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, restval="")
        if not set(_COLUMNS) <= set(reader.fieldnames or ()):
            raise AvpdnError(f"{file.name}: is not as batch wrote it; run the batch to restore it")
        rows = [{name: from_text(row[name]) for name in _COLUMNS} for row in reader]
    written = (path.relative_to(folder) for path in folder.rglob("*.jsonl"))
    by_name = {printable(path.with_suffix("").as_posix()): path for path in written}
    finished = ("complete", "damaged")  # Beside any other row, results may be from another run.
    return [(row, by_name.get(row["file"]) if row["status"] in finished else None) for row in rows]
