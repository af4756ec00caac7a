"""Whether the results on disk came from this source, these weights and these settings."""

import hashlib
from pathlib import Path
from typing import Any

from avpdn_stream.archive.recordings import Recording
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.settings import ABOUT, Settings

FINISHED = ("complete", "damaged")
# The device is left out, so that a batch can go on with another machine.
DECIDING = tuple(
    name
    for name, about in ABOUT.items()
    if about.key.startswith(("decode.", "detect.", "track.")) and name not in ("weights", "device")
)


class ConflictError(AvpdnError):
    """There are results that this run would not have made."""


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identify(source: Path) -> dict[str, Any]:
    status = source.stat()
    return {"size": status.st_size, "modified_ns": status.st_mtime_ns, "sha256": _sha256(source)}


def _is_unchanged(source: Path, identity: dict[str, Any]) -> bool:
    status = source.stat()
    if status.st_size != identity["size"]:
        return False
    # A copy to another share has a new date and the same content.
    return status.st_mtime_ns == identity["modified_ns"] or _sha256(source) == identity["sha256"]


def finished_run(recording: Recording, weights: str, settings: Settings) -> RunFile | None:
    """The run file of finished results, or None if there is work to do. `weights` is their hash."""
    try:
        run = RunFile.beside(recording.out)
    except AvpdnError as error:
        raise ConflictError(str(error)) from error
    written = recording.out.stat().st_size if recording.out.exists() else 0
    if not written:
        return None
    if run is None or "source" not in run.notes:
        raise ConflictError("its results were not made by batch")
    if run.weights.sha256 != weights:
        raise ConflictError("its results are from other weights")
    for name in DECIDING:
        if (before := getattr(run.settings, name, getattr(Settings, name))) != getattr(
            settings, name
        ):
            raise ConflictError(f"its results are from --{name.replace('_', '-')} {before}")
    if not _is_unchanged(recording.source, run.notes["source"]):
        raise ConflictError("the recording has changed since its results were made")
    if run.status not in FINISHED or written < run.bytes or not recording.events.exists():
        return None  # after a power cut, files can be shorter than the run file says
    if written > run.bytes:
        raise ConflictError("its results have been edited")
    sightings = recording.events.read_bytes().count(b"\n")
    return run if sightings >= run.sources[0].sightings else None
