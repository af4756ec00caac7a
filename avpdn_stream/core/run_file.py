"""The run file beside a results file: how the results were made, and whether all are there."""

import json
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import is_file_output, replacing

FORMAT_VERSION = 1  # It covers the records too. New optional fields do not change it.
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")

type Status = Literal["running", "complete", "interrupted", "damaged", "failed"]


class _Part(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)


class FrameCounts(_Part):
    decoded: int = 0
    processed: int = 0
    dropped: int = 0


class SourceEntry(_Part):
    feed: str
    source: str  # It holds no credentials.
    path: str | None = None
    fingerprint: str | None = None
    decoder: str = ""
    fallbacks: list[str] = []
    frames: FrameCounts = FrameCounts()
    sightings: int = 0
    reconnects: int = 0
    decode_errors: int = 0
    damage: list[str] = []
    error: str | None = None


class WeightsEntry(_Part):
    name: str
    sha256: str
    classes: list[str] = []


class SettingsEntry(_Part):
    """The settings that readers of results go by. The others are attributes too."""

    threshold: float
    alert_threshold: float
    confirm_s: float = 0.2
    hold_s: float = 1.0
    fps: float | None = None
    start: float | None = None
    end: float | None = None
    every: int = 1


class RunFile(_Part):
    format_version: int = FORMAT_VERSION
    status: Status = "running"
    error: str | None = None
    records: int = 0
    bytes: int = 0
    started: str | None = None
    ended: str | None = None
    frames: FrameCounts = FrameCounts()
    decoder: str = ""
    sources: list[SourceEntry] = []
    engine: str
    precision: str
    device: str
    fallbacks: list[str] = []
    weights: WeightsEntry
    versions: dict[str, str] = {}
    settings: SettingsEntry
    keeps_weak_boxes: bool = False  # A confirmed track's boxes may be below the threshold.
    notes: dict[str, Any] = {}

    @classmethod
    def beside(cls, results: Path) -> Self | None:
        """The run file of those results, if they have one."""
        path = run_file_of(results)
        if path is None or not path.exists():
            return None
        try:
            document = json.loads(path.read_bytes())
            if document["format_version"] > FORMAT_VERSION:
                raise AvpdnError(f"{path}: its format needs a newer avpdn-stream")
            return cls.model_validate(document)
        except (ValueError, KeyError, TypeError) as error:
            raise AvpdnError(f"{path}: is not a readable run file") from error

    def write(self, path: Path) -> None:
        document = self.model_dump()  # Only `json` can write a file name that is not UTF-8.
        try:
            with replacing(path) as draft:
                draft.write_text(json.dumps(document, indent=2) + "\n")
        except OSError:
            if not path.is_file():
                raise
            # A full disk has no room for a draft, but the old, indented text has room for the new.
            with path.open("r+") as file:
                file.write(json.dumps(document, separators=(",", ":")))
                file.truncate()


def run_file_of(out: Path) -> Path | None:
    """There is none beside standard output, a pipe or a device."""
    if not is_file_output(out):
        return None
    return out.with_name(f"{out.stem if out.suffix in _JSON_SUFFIXES else out.name}.run.json")
