"""The page that an endoscopist reads in place of the video."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, SourceError, UsageError
from avpdn_stream.core.files import check_outputs
from avpdn_stream.results.findings import Findings, findings_of
from avpdn_stream.results.procedure import Procedure, read_procedures
from avpdn_stream.results.report.cards import Card, add_pictures
from avpdn_stream.results.report.page import pictures_on, write_page
from avpdn_stream.results.report.timeline import Timeline
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import open_study
from avpdn_stream.results.verdicts import verdicts_file_of

log = logging.getLogger(__name__)


class Section:
    """What the page shows of one feed."""

    def __init__(self, procedure: Procedure, findings: Findings) -> None:
        self.procedure, self.findings = procedure, findings
        self.cards = [Card(each) for each in findings.items]
        self.timeline = Timeline(procedure, findings.items) if procedure.frames else None
        self.missing_pictures = ""


@dataclass(frozen=True)
class Report:
    title: str
    stored: StoredResults
    sections: Sequence[Section]
    pictures: bool
    index_link: str | None = None

    @property
    def stamp(self) -> str:
        """It changes with anything that the page shows, so a page that has it is up to date."""
        file, findings = self.stored.path.stat(), [each.findings for each in self.sections]
        shown = self.title, file.st_size, file.st_mtime_ns, findings, self.pictures, self.index_link
        return hashlib.sha256(ascii(shown).encode()).hexdigest()

    def is_at(self, path: Path) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return self.stamp.encode() in file.read(1000)

    def write(self, out: Path, source: Path | None) -> None:
        """`source` is the recording, if it has moved."""
        failure = None
        for section in (each for each in self.sections if self.pictures and each.cards):
            try:
                add_pictures(section.cards, self.stored, section.procedure.feed, source)
            except SourceError as error:
                if source and not any(card.pictures for card in section.cards):
                    raise
                # The page may be passed on, so it gets the cause without the path.
                failure, section.missing_pictures = error, str(error).rpartition(": ")[2]
        if failure:
            made = sum(card.pictures for each in self.sections for card in each.cards)
            if pictures_on(out) > made:
                raise AvpdnError(f"{out} is kept, since it would lose pictures: {failure}")
            log.warning("pictures are missing: %s", failure)
        write_page(
            out,
            "recording.html",
            title=self.title,
            stamp="" if failure else self.stamp,
            index_link=self.index_link,
            run=self.stored.run,
            sections=self.sections,
        )


def write_report(
    results: Path,
    out: Path,
    *,
    source: Path | None = None,
    feed: str | None = None,
    pictures: bool = True,
    overwrite: bool = False,
) -> None:
    """Writes one page for a results file, with all of its feeds or only `feed`."""
    stored = StoredResults(results)
    inputs = [*stored.inputs, verdicts_file_of(results), *filter(None, [source])]
    check_outputs([out], inputs, overwrite=overwrite)
    feeds = [each.feed for each in open_study(results).recordings]
    if feed is not None and feed not in feeds:
        raise UsageError(f"{results} has no feed {feed}, only {', '.join(feeds)}")
    if source and feed is None and len(feeds) > 1:
        raise UsageError(f"{results} holds several feeds ({', '.join(feeds)}); give --feed")
    procedures = read_procedures(stored, feeds if feed is None else [feed])
    sections = [Section(each, findings_of(stored, each)) for each in procedures]
    Report(results.name.removesuffix(".jsonl"), stored, sections, pictures).write(out, source)
