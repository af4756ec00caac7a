"""Output paths: `{feed}` and `{time}` in them, and the files that they must not replace."""

import re
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from avpdn_stream.errors import UsageError
from avpdn_stream.files import check_output

Writer = TypeVar("Writer")

STANDARD_OUTPUT = "-"
HOUR_S = 3600
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_FIELD = re.compile(r"\{\{|\{\w*\}")


def fill(template: str, feed: str, unix_s: float) -> Path:
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(unix_s))
    values = {"{{": "{", "{feed}": feed, "{time}": stamp}
    return Path(_FIELD.sub(lambda field: values.get(field[0], field[0]), template)).expanduser()


def literal(path: Path) -> str:
    """The template that stands for exactly this path."""
    return str(path).replace("{", "{{")


def has_field(template: str, name: str) -> bool:
    return f"{{{name}}}" in _FIELD.findall(template)


def run_file_of(out: Path) -> Path | None:
    """None beside standard output, a pipe or a device."""
    streams = str(out) == STANDARD_OUTPUT or (out.exists() and not out.is_file())
    if streams or out.parent == Path("/dev"):
        return None
    return out.with_name(f"{out.stem if out.suffix in _JSON_SUFFIXES else out.name}.run.json")


def check_template(template: str) -> None:
    for field in _FIELD.findall(template):
        if field not in ("{{", "{feed}", "{time}"):
            raise UsageError(
                f"an output may hold {{feed}} and {{time}}, but not {field}; write {{{{ for a {{"
            )


def check_outputs(outputs: Iterable[Path], inputs: Sequence[Path], *, overwrite: bool) -> None:
    seen = set()
    for path in outputs:
        if path.resolve() in seen:
            raise UsageError(f"{path}: two outputs would both be written there")
        seen.add(path.resolve())
        if str(path) == STANDARD_OUTPUT:
            continue
        if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
            raise UsageError(f"{path}: is an input of this run, so it cannot be an output")
        check_output(path, overwrite=overwrite)


class _Open(NamedTuple):
    writer: Any
    closer: ExitStack
    hour: float


class Writers(Generic[Writer]):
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
