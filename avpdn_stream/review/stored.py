"""Reads a results file back, a record at a time."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from avpdn_stream.errors import AvpdnError, UsageError, one_line
from avpdn_stream.results import FORMAT_VERSION, Result
from avpdn_stream.sinks.paths import run_file_of
from avpdn_stream.video.stills import list_images

log = logging.getLogger(__name__)


def read_run_file(results: Path) -> dict[str, Any] | None:
    path = run_file_of(results)
    if path is None or not path.exists():
        return None
    try:
        run = json.loads(path.read_bytes())
        if run["format_version"] > FORMAT_VERSION:
            raise AvpdnError(f"{path}: its format needs a newer avpdn-stream")
    except (ValueError, KeyError, TypeError) as error:
        raise AvpdnError(f"{path}: is not a readable run file") from error
    return run


class StoredResults:
    def __init__(self, path: Path) -> None:
        path.stat()
        self.path, self.run = path, read_run_file(path) or {}
        self.status = self.run.get("status", "unknown")
        if self.status == "complete" and path.stat().st_size != self.run["bytes"]:
            self.status = "edited since the run"
        if self.run and self.status != "complete":
            log.warning("%s: its status is %s", path, self.status)

    def __iter__(self) -> Iterator[Result]:
        with self.path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                try:
                    result = Result.from_record(json.loads(line))
                except (ValueError, KeyError, TypeError, AttributeError) as error:
                    if self.status == "running" and not line.endswith("\n"):
                        return  # still being written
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
        sources = [Path(each["path"]) for each in self.run.get("sources", ()) if each["path"]]
        images = (image for source in sources if source.is_dir() for image in list_images(source))
        return [self.path, *filter(None, [run_file_of(self.path)]), *sources, *images]

    def source_of(self, feed: str) -> dict[str, Any]:
        """What the run file says of it, if anything."""
        return next((each for each in self.run.get("sources", ()) if each["feed"] == feed), {})
