"""The reports of a whole batch, and a page that lists them."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from avpdn_stream.archive.provenance import FINISHED
from avpdn_stream.archive.summary import read_summary
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import check_outputs, printable
from avpdn_stream.results.report.page import text, write_page
from avpdn_stream.results.report.report import write_report
from avpdn_stream.results.stored import StoredResults

NAME = "index.html"
_COLUMNS = ("sightings", "frames", "status", "cause")


class BatchReport:
    def __init__(self, out_dir: Path, *, overwrite: bool) -> None:
        self.out_dir, self.rows = out_dir, read_summary(out_dir)
        written = (path.relative_to(out_dir) for path in out_dir.rglob("*.jsonl"))
        by_name = {printable(path.with_suffix("").as_posix()): path for path in written}
        # Beside a row with any other status, results may be left from another run.
        self.results = {
            row["file"]: by_name[row["file"]]
            for row in self.rows
            if row["file"] in by_name and row["status"] in FINISHED
        }
        self.failures: list[str] = []
        for path in (Path(NAME), *self.results.values()):
            check_outputs([out_dir / path.with_suffix(".html")], overwrite=overwrite)

    def write(self, archive: Path | None, *, pictures: bool) -> Iterator[None]:
        """Yields after each row. `archive` is where the recordings are now, if they have moved."""
        lines = []
        for row in self.rows:
            name = text(row["file"])
            if path := self.results.get(row["file"]):
                page, source = path.with_suffix(".html"), archive and archive / path.with_suffix("")
                try:
                    stored = StoredResults(self.out_dir / path)
                    write_report(stored, self.out_dir / page, source=source, pictures=pictures)
                    name = f'<a href="./{quote(os.fsencode(page.as_posix()))}">{name}</a>'
                except AvpdnError as error:
                    self.failures.append(str(error))
                    row = row | {"status": "no report", "cause": str(error)}
            cells = "".join(f"<td>{text(row[column])}" for column in _COLUMNS)
            lines.append(f"<tr{' class=warning' * (row['status'] != 'complete')}><td>{name}{cells}")
            yield
        head = "".join(f"<th>{column}" for column in ("recording", *_COLUMNS))
        table = "\n".join([f"<table><tr>{head}", *lines, "</table>"])
        write_page(self.out_dir / NAME, self.out_dir.resolve().name, table)
