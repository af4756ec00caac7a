"""Opens a results file or a batch's folder as a list of recordings, without reading any record."""

import csv
from dataclasses import dataclass, field
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import printable
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.core.tables import from_text
from avpdn_stream.results.stored import StoredResults, status_of

SUMMARY = "summary.csv"
FINISHED = ("complete", "damaged")  # Results with these statuses hold every readable frame.


@dataclass(frozen=True, kw_only=True)
class Recording:
    """One recording of a batch, or one feed of a results file."""

    name: str
    results: Path | None  # It is None if the recording has no results that can be trusted.
    # This is the status of the results, as in `status_of`. Without results it is `missing`,
    # `unreadable`, or the batch's own `failed`, `conflict`, `interrupted` or `pending`.
    status: str
    cause: str = ""
    feed: str = "0"
    row: dict[str, str] = field(default_factory=dict)  # The row of `summary.csv`, in a batch.

    @property
    def flag(self) -> str:
        """Says what is wrong with the results. It is empty if they are complete."""
        return "" if self.status == "complete" else describe_status(self.status, self.cause)


@dataclass(frozen=True)
class Study:
    path: Path
    recordings: list[Recording]

    @property
    def is_batch(self) -> bool:
        return self.path.is_dir()

    def source_of(self, recording: Recording, given: Path | None) -> Path | None:
        """Finds a recording under `--source`, which for a batch is the folder of recordings."""
        if given and recording.results and self.is_batch:
            return given / recording.results.relative_to(self.path).with_suffix("")
        return given


def describe_status(status: str, cause: str = "") -> str:
    words = {
        "missing": "the results are missing",
        "unreadable": "the results cannot be read",
        "cut short": "the results are cut short",
        "edited since the run": "the results have been edited since the run",
        "unknown": "no run file says whether the run finished",
        "running": "the run is still going, or was killed",
        "interrupted": "the run was interrupted",
        "pending": "the batch has not reached it",
    }.get(status, status)
    return f"{words}: {cause}" if cause else words


def open_study(path: Path) -> Study:
    if path.is_dir():
        return Study(path, _recordings_of_batch(path))
    stored, name = StoredResults(path, quiet=True), printable(path.name.removesuffix(".jsonl"))
    # Only results without a run file must be read to learn their feeds.
    feeds = [each.feed for each in stored.sources] or [*dict.fromkeys(r.feed for r in stored)]
    recordings = [
        Recording(
            name=f"{name}, feed {feed}" if len(feeds) > 1 else name,
            results=path,
            status=stored.status,
            cause=cause_of(stored.run, feed),
            feed=feed,
        )
        for feed in feeds or ["0"]
    ]
    return Study(path, recordings)


def cause_of(run: RunFile | None, feed: str) -> str:
    """Returns why that feed's run failed, or else where its source is damaged."""
    if run is None:
        return ""
    damage = (place for each in run.sources if each.feed == feed for place in each.damage)
    return run.error or "; ".join(damage)


def _recordings_of_batch(folder: Path) -> list[Recording]:
    written = {printable(p.relative_to(folder).as_posix()): p for p in folder.rglob("*.jsonl")}
    return [_recording(row, written.get(f"{row['file']}.jsonl")) for row in _read_summary(folder)]


def _read_summary(folder: Path) -> list[dict[str, str]]:
    if not (path := folder / SUMMARY).exists():
        raise UsageError(f"{folder}: has no {SUMMARY}; give a results file or a batch's --out-dir")
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        delimiter = max(",;\t", key=file.readline().count)  # A spreadsheet may have saved it again.
        file.seek(0)
        rows = csv.DictReader(file, restval="", delimiter=delimiter)
        if not {"file", "status"} <= set(names := rows.fieldnames or ()):
            raise AvpdnError(f"{path}: is not as batch wrote it; run the batch again to restore it")
        return [{name: from_text(row[name]) for name in names} for row in rows if row["file"]]


def _recording(row: dict[str, str], results: Path | None) -> Recording:
    status, cause, feed = row["status"], row.get("cause", ""), "0"
    if status not in FINISHED:
        results = None  # Any that lie there may be from other weights, or of another recording.
    elif results is None or not results.exists():
        results, status, cause = None, "missing", ""
    else:
        try:
            run = RunFile.beside(results)
            feed = run.sources[0].feed if run and run.sources else feed
            status, cause = status_of(results, run), cause_of(run, feed)
        except (AvpdnError, OSError) as error:
            results, status, cause = None, "unreadable", str(error)
    return Recording(
        name=row["file"], results=results, status=status, cause=cause, feed=feed, row=row
    )
