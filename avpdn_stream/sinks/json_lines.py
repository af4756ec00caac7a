"""JSON lines, each written at once and whole."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

from avpdn_stream.sinks.paths import STANDARD_OUTPUT


class JsonLines:
    def __init__(self, path: Path) -> None:
        self.path, self.records, self.size = path, 0, 0
        self._own_file = str(path) != STANDARD_OUTPUT
        target = path if self._own_file else sys.stdout.fileno()
        self._file = open(target, "wb", buffering=0, closefd=self._own_file)  # noqa: SIM115

    def write(self, record: dict[str, Any]) -> None:
        line = rest = json.dumps(record).encode() + b"\n"
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            if self._own_file:
                with suppress(OSError):  # a full disk may have taken half the line
                    self._file.truncate(self.size)
            error.filename = str(self.path)
            raise
        self.records, self.size = self.records + 1, self.size + len(line)

    def __enter__(self) -> "JsonLines":
        return self

    def __exit__(self, *error: object) -> None:
        self._file.close()
