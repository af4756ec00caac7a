"""A de-identified copy of results for another hospital. It is laid out like a batch's folder.

Each file is built anew from the fields that are named here. Nothing else is carried over, so a
field that is added elsewhere cannot leak.
"""

import json
import logging
import re
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.files import check_folder, check_outputs, fingerprint
from avpdn_stream.core.installation import SHIPPED_WEIGHTS
from avpdn_stream.core.run_file import (
    FrameCounts,
    RunFile,
    SettingsEntry,
    SourceEntry,
    WeightsEntry,
)
from avpdn_stream.core.tables import write_table
from avpdn_stream.results.masked_video import image_name, write_images, write_video
from avpdn_stream.results.pictures import SHARED, reopen_source
from avpdn_stream.results.procedure import Procedure, read_procedure
from avpdn_stream.results.pseudonyms import Key
from avpdn_stream.results.report.index import BatchReport
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import FINISHED, SUMMARY, Recording, open_study
from avpdn_stream.results.verdicts import (
    Verdict,
    VerdictsFile,
    identity,
    renumbered,
    verdicts_file_of,
    verdicts_on,
)
from avpdn_stream.video.sources.base import Source

FEED = "0"
README = "README.txt"
ABOUT = """This is a de-identified copy made by avpdn-stream share. Open index.html first.

Files, folders, feeds and reviewers have random names. Dates, paths and reviewers' notes are left
out. Any video shows only the endoscope's picture, with the writing on it blacked out, and frames
from outside the body are black. There is no sound.

The copy is pseudonymous, not anonymous. Its sender holds the key. Software found the writing and
the frames from outside the body, and it can miss some. A rare finding, or the length of a
procedure, can identify a patient to somebody who knows the case.

avpdn-stream is research software, not a medical device.
"""
_OF_A_VERDICT = {"id", "kind", "polyp", "label", "frame", "time_s", "start_s", "end_s", "track"}
_STATUSES = ("missing", "unreadable", "failed", "conflict", "interrupted", "pending")

log = logging.getLogger(__name__)


class SharedCopy:
    """Making one checks the request. `write` makes the copy, which appears once it is whole."""

    def __init__(
        self,
        results: Path,
        out: Path,
        *,
        key: Path | None = None,
        video: bool = False,
        source: Path | None = None,
        overwrite: bool = False,
    ) -> None:
        self.study, self.out, self.video = open_study(results), out.resolve(), video
        self.shown = self.withheld = 0  # These count the frames of the masked videos.
        self._given = source
        if source and not video:
            raise UsageError("--source is only needed with --video")
        if source and not self.study.is_batch and len(self.study.recordings) > 1:
            raise UsageError(f"{results} holds several feeds, so --source cannot name its video")
        key = key or self.out.parent / f"{self.out.name}.key.csv"
        if key.resolve().is_relative_to(self.out):
            raise UsageError(f"{key}: the key must be kept outside the copy")
        check_outputs([key], overwrite=True)
        self.key = Key(key, results)
        self._check_out(overwrite=overwrite)

    def _check_out(self, *, overwrite: bool) -> None:
        out, inputs = self.out, [self.study.path]
        check_folder(out)
        for recording in self.study.recordings:  # A missing video shows now, not after hours.
            if recording.results and (source := self._source_of(recording)):
                inputs += source.files[:1]
        if any(path.resolve().is_relative_to(out) for path in inputs):
            raise UsageError(f"{out}: holds what is to be shared; give a new folder")
        if out.exists() and not (out.is_dir() and not any(out.iterdir())):
            if not ((out / README).is_file() and (out / README).read_text() == ABOUT):
                raise UsageError(
                    f"{out}: exists, and is no copy that share made; give a new folder"
                )
            if not overwrite:
                raise UsageError(f"{out}: exists; give --overwrite to replace it")

    def _source_of(self, recording: Recording) -> Source | None:
        """A live feed has no video, unless `--source` names a recording of it."""
        if not (self.video and recording.results):
            return None
        stored = StoredResults(recording.results, quiet=True)
        about, given = (
            stored.source_of(recording.feed),
            self.study.source_of(recording, self._given),
        )
        if about and not (about.frames.processed or stored.path.stat().st_size):
            return None
        live = about and not (about.path or given)
        return None if live else reopen_source(stored, recording.feed, given)

    def write(self) -> Generator[None, None, None]:
        """Yields after each frame of video, and after each recording."""
        self.out.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".", dir=self.out.parent) as scratch:
            draft, rows = Path(scratch, "Shared copy"), list[tuple[object, ...]]()
            draft.mkdir()  # Its name is the title of the index page.
            for recording in self.study.recordings:
                rows.append((yield from self._copy(recording, draft)))
                yield
            write_table(draft / SUMMARY, ("file", "status", "frames", "sightings"), sorted(rows))
            (draft / README).write_text(ABOUT)
            yield from BatchReport(draft, pictures=self.video, overwrite=True).write(None)
            self.key.write()
            old = Path(scratch, "old")
            try:
                if self.out.exists():
                    self.out.rename(old)
                draft.rename(self.out)
            finally:
                if old.exists() and not self.out.exists():
                    old.rename(self.out)

    def _copy(self, recording: Recording, draft: Path) -> Generator[None, None, tuple[object, ...]]:
        """Returns the recording's row of the summary."""
        name = str(self.key.place_of(recording.name))
        if recording.results is None:
            return (
                f"{name}.mp4",
                recording.status if recording.status in _STATUSES else "failed",
                "",
                "",
            )
        stored = StoredResults(recording.results, quiet=True)
        try:
            procedure = read_procedure(stored, recording.feed)
        except AvpdnError as error:
            if not self.study.is_batch:
                raise
            log.warning("left out: %s", error)
            return f"{name}.mp4", "unreadable", "", ""
        name += "" if procedure.stills else ".mp4"
        video, results = draft / name, draft / f"{name}.jsonl"
        results.parent.mkdir(parents=True, exist_ok=True)
        source = self._source_of(recording) if procedure.frames else None
        size = _common_size(stored, recording.feed) if source and not procedure.stills else None
        if source:
            about = stored, recording.feed, source, video
            for shown in write_video(*about, size) if size else write_images(*about):
                self.shown, self.withheld = self.shown + shown, self.withheld + (not shown)
                yield
        elif self.video and procedure.frames:
            log.warning("%s: has no video to share", recording.name)
        self._write_records(stored, recording, name, results, size)
        if stored.run:
            run = _run_file(stored, stored.run, procedure, results)
            if source:
                run.sources[0].path = video.name
                run.sources[0].fingerprint = fingerprint(video) if size else None
            run.write(draft / f"{name}.run.json")
        self._write_verdicts(stored, recording.feed, results)
        status = "complete" if stored.status == "complete" else "damaged"
        return name, status, procedure.frames, len(procedure.sightings)

    def _write_records(
        self,
        stored: StoredResults,
        recording: Recording,
        name: str,
        out: Path,
        size: tuple[int, int] | None,
    ) -> None:
        with out.open("w") as file:
            for result in (each for each in stored if each.feed == recording.feed):
                image = image_name(result.frame) if result.time_s is None else None
                if image:
                    self.key.note_image(f"{name}/{image}", f"{recording.name}/{result.file}")
                if size:
                    result.width, result.height = size
                copy = replace(result, feed=FEED, file=image, wall_time=None)
                file.write(json.dumps(copy.record()) + "\n")

    def _write_verdicts(self, stored: StoredResults, feed: str, results: Path) -> None:
        """Only those that stand are copied. Their order in time takes the place of their dates."""
        standing = verdicts_on(stored, feed, VerdictsFile.beside(stored.path))
        if not (standing := [each for each in standing if each.kind != "note"]):
            return
        standing = renumbered(standing, (each for each in stored if each.feed == feed))
        recording = identity(StoredResults(results, quiet=True), FEED)
        verdicts = [
            Verdict(
                **each.model_dump(include=_OF_A_VERDICT),
                recording=recording,
                reviewer=self.key.pseudonym("reviewer", each.reviewer),
                saved=f"{number:06}",
                file=image_name(each.frame) if each.time_s is None else None,
            )
            for number, each in enumerate(sorted(standing, key=lambda each: each.saved))
        ]
        VerdictsFile(verdicts=verdicts).write(verdicts_file_of(results))


def _common_size(stored: StoredResults, feed: str) -> tuple[int, int]:
    """A video has one size, with even sides. Smaller frames lie in its top left corner."""
    sizes = {(each.width, each.height) for each in stored if each.feed == feed}
    width, height = (max(sides) for sides in zip(*sizes, strict=True))
    return width + width % 2, height + height % 2


def _run_file(stored: StoredResults, run: RunFile, procedure: Procedure, results: Path) -> RunFile:
    """It also writes the sightings, if the records are too sparse to give them."""
    about = stored.source_of(procedure.feed) or SourceEntry(feed=FEED, source="")
    frames = FrameCounts(**about.frames.model_dump(include=set(FrameCounts.model_fields)))
    settings = run.settings.model_dump(include=set(SettingsEntry.model_fields) - {"fps"})
    if run.settings.threshold > run.settings.alert_threshold and procedure.sightings:
        settings["events"] = (events := results.with_suffix(".events.jsonl")).name
        undated = {"feed": FEED, "start_wall_time": None, "end_wall_time": None}
        sightings = (replace(each, **undated) for each in procedure.sightings)  # type: ignore[arg-type]
        events.write_text("".join(json.dumps(each.record()) + "\n" for each in sightings))
    status, damage = run.status, [_without_names(place) for place in about.damage]
    if stored.status == "cut short" or status == "running":
        status = "interrupted"
    elif stored.status != status:
        status, damage = "damaged", [*damage, "the results were edited after the run"]
    elif status in FINISHED:
        status = "damaged" if damage else "complete"  # The damage may be in another feed.
    shipped = run.weights.name in (path.name for path in SHIPPED_WEIGHTS.values())
    return RunFile(
        status=status,
        records=procedure.frames,
        bytes=results.stat().st_size,
        frames=frames,
        sources=[
            SourceEntry(
                feed=FEED,
                source=results.stem,
                frames=frames,
                sightings=about.sightings,
                damage=damage,
                error=about.error and "the source could not be read",
            )
        ],
        engine=run.engine,
        precision=run.precision,
        device=run.device,
        weights=WeightsEntry(
            name=run.weights.name if shipped else "the sender's own weights",
            sha256=run.weights.sha256,
            classes=run.weights.classes,
        ),
        settings=SettingsEntry(**settings),
        keeps_weak_boxes=run.keeps_weak_boxes,
        notes={SHARED: True},
    )


def _without_names(damage: str) -> str:
    """A message may name a file, so only its frame and its kind are kept."""
    place = re.match(r"(near )?frame \d+( \([\d.]+ s\))?(?=:)", damage)
    kind = "the file is cut short" if "cut short" in damage else "a part cannot be read"
    return f"{place[0]}: {kind}" if place else kind
