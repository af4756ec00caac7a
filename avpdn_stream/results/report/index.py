"""The reports of a whole batch, and a page that lists them."""

import os
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import check_outputs
from avpdn_stream.results.report.page import write_page
from avpdn_stream.results.report.recording import write_report
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import open_study


def write_batch_report(
    folder: Path, archive: Path | None, *, pictures: bool, overwrite: bool
) -> Iterator[None]:
    """Yields after each recording. `archive` is where the recordings are, if they have moved."""
    index, failures = folder / "index.html", []
    rows = [
        (each.row | {"status": each.status}, each.results and each.results.relative_to(folder))
        for each in open_study(folder).recordings
    ]
    pages = [folder / path.with_suffix(".html") for _, path in rows if path]
    check_outputs([index, *pages], overwrite=overwrite)
    listed = []
    for row, path in rows:
        link = None
        if path:
            page, source = path.with_suffix(".html"), archive and archive / path.with_suffix("")
            try:
                write_report(StoredResults(folder / path), folder / page, source, pictures)
                link = quote(os.fsencode(page.as_posix()))
            except AvpdnError as error:
                failures.append(error)
                row.update(status="no report", cause=str(error))
        listed.append((row, link))
        yield
    write_page(index, "index.html", title=folder.resolve().name, rows=listed)
    if failures:
        raise AvpdnError(f"{index} lists {len(failures)} without a page: {failures[0]}")
