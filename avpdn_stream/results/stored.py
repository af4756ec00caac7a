"""Reads a results file back, a record at a time."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, UsageError, one_line
from avpdn_stream.core.records import Result
from avpdn_stream.core.run_file import RunFile, SourceEntry, run_file_of
from avpdn_stream.video.pictures.still import list_images

log = logging.getLogger(__name__)


def status_of(results: Path, run: RunFile | None) -> str:
    """Returns the run file's status, or `unknown`, `cut short` or `edited since the run`."""
    if run is None:
        return "unknown"
    if run.status not in ("complete", "damaged") or (size := results.stat().st_size) == run.bytes:
        return run.status
    return "cut short" if size < run.bytes else "edited since the run"


class StoredResults:
    def __init__(self, path: Path, *, quiet: bool = False) -> None:
        """Unless `quiet`, it warns of results that are not complete."""
        path.stat()
        self.path, self.run = path, RunFile.beside(path)
        self.sources = self.run.sources if self.run else []
        self.status = status_of(path, self.run)
        if self.run and self.status != "complete" and not quiet:
            log.warning("%s: its status is %s", path, self.status)

    def __iter__(self) -> Iterator[Result]:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    result = Result.from_record(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    if self.status in ("running", "cut short") and not line.endswith("\n"):
                        return  # The status already says that the records stop early.
                    cause = f"no {error}" if isinstance(error, KeyError) else one_line(error)
                    message = f"{self.path}, line {number}: not a record of a frame: {cause}"
                    raise AvpdnError(message) from error
                yield result

    def select(self, feed: str | None, threshold: float | None, *, one: bool) -> Iterator[Result]:
        """With `one`, results of several feeds are refused unless `feed` picks one."""
        seen: dict[str, None] = {}
        for result in self:
            seen[result.feed] = None
            if one and feed is None and len(seen) > 1:
                raise UsageError(
                    f"{self.path} holds several feeds ({', '.join(seen)}); give --feed"
                )
            if feed in (None, result.feed):
                yield result.above(threshold) if threshold else result
        if feed is not None and feed not in seen:
            raise UsageError(f"{self.path} has no feed {feed}, only {', '.join(seen) or 'none'}")

    @property
    def inputs(self) -> list[Path]:
        """The files that an output must never replace."""
        sources = [Path(each.path) for each in self.sources if each.path]
        sources += map(Path, self.run.notes.get("segments", ()) if self.run else ())
        images = (image for source in sources if source.is_dir() for image in list_images(source))
        return [self.path, *filter(None, [run_file_of(self.path)]), *sources, *images]

    def source_of(self, feed: str) -> SourceEntry | None:
        """Returns what the run file says about that feed, if anything."""
        return next((each for each in self.sources if each.feed == feed), None)
