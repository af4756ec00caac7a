"""The report of a whole batch: a page for each recording, an index, and the tables."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from avpdn_stream.core.errors import AvpdnError, UsageError, several
from avpdn_stream.core.files import VIDEO_SUFFIXES, check_outputs
from avpdn_stream.results.findings import Findings, examine, write_tables
from avpdn_stream.results.report.page import is_our_page, pictures_on, write_page
from avpdn_stream.results.report.recording import Report, Section
from avpdn_stream.results.study import SUMMARY, Recording, open_study

INDEX, ALL_SIGHTINGS = "index.html", "sightings.html"


@dataclass
class Line:
    """A recording as the index lists it."""

    recording: Recording
    findings: Findings
    link: str | None = None
    trouble: str = ""  # This says why its page is missing or out of date.


class BatchReport:
    """Without `overwrite`, it writes only the pages that are missing or out of date."""

    def __init__(self, folder: Path, *, pictures: bool, overwrite: bool) -> None:
        self.folder, self.pictures, self.overwrite = folder, pictures, overwrite
        self.study = open_study(folder)
        self.failures: list[str] = []
        pages = [_page_of(each.results) for each in self.study.recordings if each.results]
        outputs = [folder / INDEX, folder / ALL_SIGHTINGS, *pages]
        check_outputs(outputs, overwrite=True)
        if not overwrite:
            check_outputs((path for path in outputs if not is_our_page(path)), overwrite=False)
            if not pictures and (page := next(filter(pictures_on, self._old_pages()), None)):
                raise UsageError(f"{page}: has pictures; give --overwrite to remove them")

    def write(self, archive: Path | None) -> Iterator[None]:
        """Yields after each recording. `archive` is the folder of recordings, if it moved."""
        lines, current = [], set()
        for recording in self.study.recordings:
            findings, stored, procedure = examine(recording)
            lines.append(line := Line(recording, findings))
            if stored and procedure:
                page = _page_of(stored.path)
                back, sections = _link(self.folder / INDEX, page), [Section(procedure, findings)]
                report = Report(recording.name, stored, sections, self.pictures, back)
                self._write_page(report, page, line, self.study.source_of(recording, archive))
                current.add(page)
            elif recording.results:
                self.failures.append(f"{recording.name}: {findings.figures.attention}")
            yield
        if not self.pictures:
            for page in set(self._old_pages()) - current:
                page.unlink()
        title = self.folder.resolve().name
        write_page(self.folder / INDEX, "index.html", title=title, lines=lines)
        write_page(self.folder / ALL_SIGHTINGS, "sightings.html", title=title, lines=lines)
        self._refresh_tables(lines)
        if self.failures:
            count = several(len(self.failures), "recording")
            raise AvpdnError(
                f"{self.folder / INDEX} lists {count} without a new page: {self.failures[0]}"
            )

    def _write_page(self, report: Report, page: Path, line: Line, source: Path | None) -> None:
        try:
            if self.overwrite or not report.is_at(page):
                report.write(page, source)
        except AvpdnError as error:
            self.failures.append(str(error))
            cause = str(error).rpartition(": ")[2]
            if not report.is_at(page):
                state = "its page is out of date" if page.exists() else "it has no page"
                line.trouble = f"{state}, for want of the recording: {cause}"
        line.link = _link(page, self.folder / INDEX) if page.exists() else None

    def _refresh_tables(self, lines: list[Line]) -> None:
        """If a batch has written the tables in the meantime, they are newer and stay."""
        rows = [each.row for each in open_study(self.folder).recordings]
        if rows and rows == [each.recording.row for each in lines]:
            write_tables(self.folder, ((each.recording.row, each.findings) for each in lines))

    def _old_pages(self) -> Iterator[Path]:
        """Yields every recording's page, also where the recording or its results are gone."""
        listed = {self.folder / f"{each.name}.html" for each in self.study.recordings}
        others = [path.parent for path in self.folder.glob(f"*/**/{SUMMARY}")]
        for page in self.folder.rglob("*.html"):
            named = Path(page.stem).suffix.lower() in VIDEO_SUFFIXES or page in listed
            ours = named or page.with_suffix(".run.json").exists()
            if ours and not any(map(page.is_relative_to, others)) and is_our_page(page):
                yield page


def _page_of(results: Path) -> Path:
    return results.with_suffix(".html")


def _link(target: Path, page: Path) -> str:
    return "./" + quote(os.fsencode(Path(os.path.relpath(target, page.parent)).as_posix()))
