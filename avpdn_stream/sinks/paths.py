"""Output paths: `{feed}` and `{time}` in them, and the files that they must not replace."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import STANDARD_OUTPUT, check_folder, is_file_output
from avpdn_stream.core.run_file import run_file_of
from avpdn_stream.core.urls import RtspUrl, is_url
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.base import Source

Writer = TypeVar("Writer")

HOUR_S = 3600
_FIELD = re.compile(r"\{\{|\{\w*\}")

log = logging.getLogger(__name__)


def fill(template: str, feed: str, unix_s: float) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_s))
    values = {"{{": "{", "{feed}": feed, "{time}": stamp}
    return Path(_FIELD.sub(lambda field: values.get(field[0], field[0]), template)).expanduser()


def literal(path: Path) -> str:
    """The template that stands for exactly this path."""
    return str(path).replace("{", "{{")


def has_field(template: str, name: str) -> bool:
    return f"{{{name}}}" in _FIELD.findall(template)


def check_template(template: str) -> None:
    for field in _FIELD.findall(template):
        if field not in ("{{", "{feed}", "{time}"):
            raise UsageError(
                f"an output may hold {{feed}} and {{time}}, but not {field}; write {{{{ for a {{"
            )


def planned_files(settings: Settings, sources: dict[str, Source]) -> list[Path]:
    """The files with fixed names that a run would write. Outputs that make no sense are refused."""
    if any(source.stills for source in sources.values()) and (settings.annotate or settings.events):
        raise UsageError(
            "--annotate and --events need a video; --fps makes one of a folder of images"
        )
    files = [target for target in settings.annotate_targets if not is_url(target)]
    for target in settings.annotate_targets:
        if len(sources) > 1 and not has_field(target, "feed"):
            raise UsageError("with several sources, --annotate needs {feed} in its path or URL")
        if is_url(target):
            RtspUrl.parse(target)
        elif not target.lower().endswith(".mp4"):
            raise UsageError("--annotate takes a file that ends in .mp4, or an rtsp:// URL")
    out, events = ([str(path)] if path else [] for path in (settings.out, settings.events))
    if any(map(is_url, out + events)):
        raise UsageError("--out and --events take a file or -, not a URL")
    planned, now = list[Path](), time.time()
    for template in out + events + files:
        check_template(template)
        if template != STANDARD_OUTPUT:
            check_folder(fill(template, next(iter(sources)), now))
        if not has_field(template, "time"):  # a timed path moves on to a free name
            planned += dict.fromkeys(fill(template, name, now) for name in sources)
    results = {fill(t, name, now) for t in out if not has_field(t, "time") for name in sources}
    return [*planned, *filter(None, map(run_file_of, results))]


class OutputFiles:
    """Where a run's files are written, so that those it replaces survive until it has succeeded.

    A run on recordings writes hidden drafts, which take their places together at the end. A live
    run is read while it goes on, so it writes in place, and first moves the old files aside.
    """

    def __init__(self, planned: Sequence[Path], *, live: bool) -> None:
        files = [path.resolve() for path in planned if is_file_output(path)]
        self._live, self._open = live, set[Path]()
        replaces = any(map(Path.exists, files))
        label = "{0.stem}.previous{0.suffix}" if live else ".{0.stem}.partial{0.suffix}"
        self._twin_of = {p: p.with_name(label.format(p)) for p in files if replaces}
        for path, twin in self._twin_of.items():
            while live and twin.exists():  # A killed run left it, and it may be the only copy.
                twin = self._twin_of[path] = twin.with_stem(f"{twin.stem}_")
            if live and path.exists():
                path.replace(twin)

    def place_for(self, path: Path) -> Path:
        return path if self._live else self._twin_of.get(path.resolve(), path)

    @contextmanager
    def writing(self, path: Path) -> Iterator[Path]:
        """Yields the place to write that output to, which `check` watches for as long."""
        place = self.place_for(path)
        if not is_file_output(place):
            yield place
            return
        place.touch()
        self._open.add(place)
        try:
            yield place
            self.check()
        finally:
            self._open.discard(place)

    def check(self) -> None:
        """Writes to a file that has been removed succeed, and are lost."""
        for place in tuple(self._open):
            if not place.exists():
                raise AvpdnError(f"{place}: was removed during the run, so its content is lost")

    def finish(self, *, whole: bool, empty: bool) -> None:
        """`whole` says that the new files are complete, and `empty` that they hold no frame."""
        twins = self._twin_of
        if whole and not self._live:
            for path in twins:  # An old `complete` must never stand beside new records.
                if path.name.endswith(".run.json"):
                    path.unlink(missing_ok=True)
        for path, twin in twins.items():
            if not twin.exists():
                continue
            if self._live and not (whole or empty):
                log.warning("the earlier %s is kept as %s", path.name, twin)
            elif whole != self._live:
                twin.replace(path)
            else:
                twin.unlink()
        if twins and not (whole or self._live):
            log.warning("the run did not finish, so the earlier files stay as they were")


class _Open(NamedTuple):
    writer: Any
    closer: ExitStack
    hour: float


class Writers[Writer]:
    """The open writer for each feed. With `{time}`, a new one starts when the hour changes."""

    def __init__(
        self,
        template: str,
        open_writer: Callable[[Path, str | None], AbstractContextManager[Writer]],
        now: Callable[[], float] = time.time,
    ) -> None:
        """`open_writer` gets the path and its feed, which is None if all feeds share the file."""
        self.template, self.open_writer, self.now = template, open_writer, now
        self._per_feed, self._timed = has_field(template, "feed"), has_field(template, "time")
        self._open: dict[str | None, _Open] = {}

    def __getitem__(self, feed: str) -> Writer:
        owner, unix_s = feed if self._per_feed else None, self.now()
        hour = unix_s // HOUR_S if self._timed else 0
        if owner in self._open and self._open[owner].hour != hour:
            self._open.pop(owner).closer.close()
            unix_s = hour * HOUR_S  # so that an hour's files share a name
        if owner not in self._open:
            while self._timed and fill(self.template, feed, unix_s).exists():
                unix_s += 1  # a restart within the second, or a clock that was set back
            path, closer = fill(self.template, feed, unix_s), ExitStack()
            path.parent.mkdir(parents=True, exist_ok=True)
            writer = closer.enter_context(self.open_writer(path, owner))
            self._open[owner] = _Open(writer, closer, hour)
        return self._open[owner].writer

    def __enter__(self) -> "Writers[Writer]":
        return self

    def __exit__(self, *error: Any) -> None:
        closers = ExitStack()
        for each in self._open.values():
            closers.push(each.closer)
        self._open.clear()
        closers.__exit__(*error)
