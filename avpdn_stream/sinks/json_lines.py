"""The records with their run file, and the sightings, as JSON lines."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from avpdn_stream.core.files import STANDARD_OUTPUT
from avpdn_stream.core.records import Result, iso
from avpdn_stream.core.run_file import FrameCounts, SourceEntry, Status, run_file_of
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.sinks.paths import Writers
from avpdn_stream.stream.feed import FeedStatus, conclude

_encode = json.JSONEncoder(check_circular=False).encode


class JsonLines:
    """Lines are written at once and whole. `name` is what an error calls the file."""

    def __init__(self, path: Path, name: Path) -> None:
        self.name, self.records, self.size = name, 0, 0
        self._own_file = str(path) != STANDARD_OUTPUT
        target = path if self._own_file else sys.stdout.fileno()
        self._file = open(target, "wb", buffering=0, closefd=self._own_file)  # noqa: SIM115

    def write(self, records: Sequence[dict[str, Any]]) -> None:
        lines = rest = "\n".join(map(_encode, records)).encode() + b"\n"
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            if self._own_file:
                with suppress(OSError):  # A full disk may have taken half a line.
                    self._file.truncate(self.size)
            error.filename = str(self.name)
            raise
        self.records, self.size = self.records + len(records), self.size + len(lines)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()


class _LinesSink(Sink):
    setting: str

    def __init__(self, run: Run, template: str) -> None:
        super().__init__()
        self.run, self.names = run, [feed.name for feed in run.feeds()]
        self.files = self.enter_context(Writers(template, self._opened))

    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        template = getattr(run.settings, cls.setting)
        return [cls(run, template)] if template else []

    def tick(self) -> None:
        """Opens this hour's files, also those that nothing is written to."""
        for name in self.names:
            self.files[name]

    open = tick

    @contextmanager
    def _opened(self, path: Path, owner: str | None) -> Iterator[JsonLines]:
        with self.run.files.writing(path) as place, JsonLines(place, path) as lines:
            yield lines


class SightingsFile(_LinesSink):
    setting = "events"

    def write_sighting(self, sighting: Sighting) -> None:
        self.files[sighting.feed].write([sighting.record()])


class ResultsFile(_LinesSink):
    setting = "out"

    def write(self, results: Sequence[Result]) -> None:
        for feed, some in groupby(results, attrgetter("feed")):
            self.files[feed].write([result.record() for result in some])

    @contextmanager
    def _opened(self, path: Path, owner: str | None) -> Iterator[JsonLines]:
        """Keeps the run file beside the results true. They may hold one feed, or one hour."""
        beside, about = run_file_of(path), self.run.about.model_copy()
        place, about.started = beside and self.run.files.place_for(beside), _now()

        def report(status: Status, error: str | None) -> None:
            about.status, about.error = status, error
            about.sources = [_source_entry(feed) for feed in feeds()]
            for source in about.sources if status == "running" else ():
                source.error = None  # A live feed may yet give its first frame.
            about.frames = _frame_counts(feeds())
            about.decoder = ", ".join(dict.fromkeys(each.decoder for each in about.sources))
            if place:
                about.write(place)

        def feeds() -> list[FeedStatus]:
            return [feed for feed in self.run.feeds() if owner in (None, feed.name)]

        report("running", None)
        lines = failure = None
        try:
            with super()._opened(path, owner) as lines:
                yield lines
        except BaseException as error:
            failure = error
            raise
        finally:
            about.records, about.bytes = (lines.records, lines.size) if lines else (0, 0)
            about.ended = _now()
            report(*conclude(feeds(), failure))


def _now() -> str:
    return iso(datetime.now(UTC))


def _frame_counts(feeds: Sequence[FeedStatus]) -> FrameCounts:
    return FrameCounts(**{n: sum(getattr(f, n) for f in feeds) for n in FrameCounts.model_fields})


def _source_entry(feed: FeedStatus) -> SourceEntry:
    facts = {key: value for key, value in asdict(feed).items() if key in SourceEntry.model_fields}
    return SourceEntry(feed=feed.name, frames=_frame_counts([feed]), sightings=feed.alerts, **facts)
