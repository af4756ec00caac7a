"""Finds the recordings below a folder, and tells whether the results on disk are theirs."""

import hashlib
import os
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Thread
from typing import Any

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.core.files import VIDEO_SUFFIXES, is_hidden, loops_back
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.detector import Detector
from avpdn_stream.results.study import FINISHED
from avpdn_stream.settings import ABOUT, Settings
from avpdn_stream.video.pictures.still import natural_key
from avpdn_stream.video.sources.dicom import Dicom, NoPicturesError, is_dicom

_KINDS_SHOWN = 8
# The device is left out, so that a batch can go on with another machine. The weights and the
# precision are compared by what was really used.
_DECIDING = tuple(
    name
    for name, about in ABOUT.items()
    if about.key.startswith(("decode.", "detect.", "track."))
    and name not in ("weights", "device", "precision")
)


class ConflictError(AvpdnError):
    """There are results that this run would not have made."""


@dataclass(frozen=True)
class Recording:
    name: str  # Its path below the archive.
    archive: Path
    out_dir: Path

    @property
    def source(self) -> Path:
        return self.archive / self.name

    @property
    def out(self) -> Path:
        return self.out_dir / f"{self.name}.jsonl"

    @property
    def events(self) -> Path:
        return self.out_dir / f"{self.name}.events.jsonl"

    def size(self) -> int:
        """Is 0 if it cannot be told. Opening the recording then names the cause."""
        try:
            return self.source.stat().st_size
        except OSError:
            return 0

    def identify(self, on_read: Callable[[], None], size: int | None = None) -> dict[str, Any]:
        """Hashes the recording, or its first `size` bytes, and calls `on_read` for each block."""
        status, digest = self.source.stat(), hashlib.sha256()
        size = status.st_size if size is None else size
        with self.source.open("rb") as file:
            while block := file.read(min(1 << 20, size - file.tell())):
                digest.update(block)
                on_read()
        return {"size": size, "modified_ns": status.st_mtime_ns, "sha256": digest.hexdigest()}

    def finished_run(
        self, detector: Detector, settings: Settings, on_read: Callable[[], None]
    ) -> RunFile | None:
        """The run file of its finished results, or None if there is work to do."""
        try:
            run = RunFile.beside(self.out)
        except AvpdnError as error:
            raise ConflictError(str(error)) from error
        written = self.out.stat().st_size if self.out.exists() else 0
        if not written:
            return None
        if run is None or "source" not in run.notes:
            raise ConflictError("its results were not made by batch")
        _check_settings(run, detector, settings)
        has_events = bool(getattr(run.settings, "events", None))  # A still has no sightings.
        lost = written < run.bytes or (has_events and not self.events.exists())
        if lost or run.status not in FINISHED:
            return None  # After a power cut, files can be shorter than the run file says.
        if written > run.bytes:
            raise ConflictError("its results have been edited")
        before, now = run.notes["source"], self.source.stat()
        grown = now.st_size > before["size"]
        if grown and run.status == "damaged":  # A recorder may rewrite the header as it finishes.
            return None
        # A copy to another share has a new date and the same content.
        touched = (now.st_size, now.st_mtime_ns) != (before["size"], before["modified_ns"])
        if touched and self.identify(on_read, before["size"])["sha256"] != before["sha256"]:
            raise ConflictError("the recording has changed since its results were made")
        sightings = self.events.read_bytes().count(b"\n") if has_events else 0
        return None if grown or sightings < run.sources[0].sightings else run


def _check_settings(run: RunFile, detector: Detector, settings: Settings) -> None:
    if run.weights.sha256 != detector.weights.sha256:
        raise ConflictError("its results are from other weights")
    if settings.precision not in ("auto", run.precision):
        raise ConflictError(f"its results are from --precision {run.precision}")
    resolved = detector.with_thresholds(settings)
    for name in _DECIDING:
        before = getattr(run.settings, name, getattr(Settings, name))
        if before != getattr(resolved, name):
            raise ConflictError(f"its results are from --{name.replace('_', '-')} {before}")
    # A threshold that is given drops a track's weak boxes, even if it equals the default one.
    known = "keeps_weak_boxes" in run.model_fields_set
    if known and run.keeps_weak_boxes != (settings.threshold is None):
        given = "no --threshold" if run.keeps_weak_boxes else f"--threshold {resolved.threshold}"
        raise ConflictError(f"its results are from a run with {given}")


def first_precisions(recordings: Iterable[Recording]) -> dict[str, str]:
    """The precision of the oldest finished results, by the hash of their weights."""
    found = []
    for recording in recordings:
        with suppress(AvpdnError, OSError):  # The recording's own row will name the cause.
            if (run := RunFile.beside(recording.out)) and run.status in FINISHED:
                found.append((run.started or "", run.weights.sha256, run.precision))
    return {weights: precision for _, weights, precision in sorted(found, reverse=True)}


class Archive:
    """What lies below a folder: its recordings, and the other files counted by kind."""

    def __init__(self, root: Path, out_dir: Path, timeout_s: float) -> None:
        root, out_dir = root.absolute(), out_dir.absolute()
        self.passed_over = Counter[str]()
        self.errors: list[OSError] = []  # One for each folder that cannot be listed.
        names = []
        for folder, below, files in os.walk(root, onerror=self.errors.append, followlinks=True):
            here = Path(folder)
            below[:] = [n for n in below if not is_hidden(n) and not loops_back(here / n)]
            holds_results = here.resolve().is_relative_to(out_dir.resolve())
            for name in files:
                if holds_results and name.endswith((".jsonl", ".json", ".csv", ".html")):
                    continue
                if kind := _other_kind(here / name, timeout_s):
                    self.passed_over[kind] += 1
                else:
                    names.append((here / name).relative_to(root).as_posix())
        names.sort(key=lambda name: (natural_key(name), name))
        self.recordings = [Recording(name, root, out_dir) for name in names]

    def describe_others(self) -> str:
        """A clause to add to a message. It is empty if every file is a recording."""
        common = self.passed_over.most_common(_KINDS_SHOWN)
        rest = self.passed_over.total() - sum(count for _, count in common)
        kinds = ", ".join(f"{n} {kind}" for kind, n in [*common, ("of other kinds", rest)] if n)
        return kinds and f"; passed over {kinds}"


def _other_kind(path: Path, timeout_s: float) -> str | None:
    """It is None for a recording. Videos are known by their extension, and DICOM by its content.

    A file that cannot be read in time counts as a recording, so that it gets a row with the cause.
    """
    if is_hidden(path.name):
        return "hidden"
    if (suffix := path.suffix.lower()) in VIDEO_SUFFIXES:
        return None
    kinds = []

    def look() -> None:
        try:
            if is_dicom(path):
                Dicom(path)
            elif suffix != ".dcm":
                kinds.append(suffix or "without an extension")
        except NoPicturesError:
            kinds.append("DICOM without pictures")
        except (AvpdnError, OSError):
            pass

    looking = Thread(target=look, daemon=True)  # A pool would wait at exit for a read that hangs.
    looking.start()
    looking.join(timeout_s)
    return kinds[0] if kinds else None
