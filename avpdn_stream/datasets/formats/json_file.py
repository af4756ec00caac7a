"""A JSON file that can say on which line a value stands."""

import json
import re
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from avpdn_stream.datasets.labels import LabelError, reading

_BETWEEN = re.compile(r"[\s,:]*")


class JsonFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: dict[int, dict[str | int, int]] = {}
        try:
            self.content: Any = json.loads(self._text())
        except json.JSONDecodeError as error:
            raise LabelError(f"{path}, line {error.lineno}: not JSON: {error.msg}") from error

    def reading(self, *keys: str | int) -> AbstractContextManager[None]:
        """For the value at `content[keys[0]][keys[1]]...`"""
        return reading(self.path, lambda: self._line_of(keys))

    def _text(self) -> str:
        return self.path.read_text("utf-8-sig", errors="replace")

    def _line_of(self, keys: tuple[str | int, ...]) -> int:
        text = self._text()
        position = _skip(text, 0)
        for key in keys:
            if position not in self._members:
                self._members[position] = _members(text, position)
            position = self._members[position].get(key, position)
        return text.count("\n", 0, position) + 1


def _skip(text: str, position: int) -> int:
    gap = _BETWEEN.match(text, position)
    return gap.end() if gap else position


def _members(text: str, start: int) -> dict[str | int, int]:
    """Where each value begins, in the object or array that begins at `start`."""
    decode, found = json.JSONDecoder().raw_decode, dict[str | int, int]()
    position = _skip(text, start + 1)
    while text[start] in "[{" and text[position] not in "]}":
        key: str | int = len(found)
        if text[start] == "{":
            key, position = decode(text, position)
        found[key] = position = _skip(text, position)
        position = _skip(text, decode(text, position)[1])
    return found
