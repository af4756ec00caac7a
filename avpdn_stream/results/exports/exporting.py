"""Exports a results file or a batch's folder, or weights."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, SourceError, UsageError, several
from avpdn_stream.core.files import check_folder, check_outputs, replacing
from avpdn_stream.core.installation import find_weights, require_extra
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.core.tables import write_table
from avpdn_stream.model.weights import Weights
from avpdn_stream.results.exports import formats
from avpdn_stream.results.exports.data_set import DataSetWriter
from avpdn_stream.results.exports.labelling import Labelled, Labelling
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.results.study import SUMMARY, Recording, open_study
from avpdn_stream.results.verdicts import verdicts_file_of

_SUFFIXES = {"coco": ".json", "cvat": ".xml", "mot": ".txt", "yolo": ""}

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Pictures:
    """How to make a data set."""

    per_second: float
    reviewed_only: bool = False
    source: Path | None = None  # The recording, or the folder of a batch's, if it has moved.


class Export:
    def __init__(self, path: Path, feed: str | None, threshold: float | None) -> None:
        self.study, self.feed, self.threshold = open_study(path), feed, threshold
        self.recordings: list[tuple[Recording, Path]] = []
        for each in self.study.recordings:
            if each.flag and self.study.is_batch:
                log.warning("%s: %s%s", each.name, "left out: " * (not each.results), each.flag)
            if each.results and feed in (None, each.feed):
                self.recordings.append((each, each.results))
        if feed is not None and not self.recordings:
            raise UsageError(f"{path} has no feed {feed}, only {self._feeds}")
        if not self.recordings:
            raise AvpdnError(f"{path}: none of its recordings has results")
        runs = filter(None, (RunFile.beside(results) for _, results in self.recordings))
        self.classes = formats.Classes([*{name: 0 for run in runs for name in run.weights.classes}])

    @property
    def _feeds(self) -> str:
        return ", ".join(dict.fromkeys(each.feed for each in self.study.recordings))

    def write(self, kind: str, out: Path, pictures: Pictures | None, *, overwrite: bool) -> None:
        batch = self.study.is_batch
        if len(self.recordings) > 1 and not (batch or pictures or kind == "csv"):
            raise UsageError(f"{self.study.path} holds several feeds ({self._feeds}); give --feed")
        if kind == "csv" or not (batch or pictures or kind == "yolo"):
            check_outputs([out], self._inputs(), overwrite=overwrite)
        elif out.exists() and (out.is_file() or any(out.iterdir())):
            # --overwrite does not help, since it may hold labels that someone has corrected.
            raise UsageError(f"{out}: exists; this export goes into a new or empty folder")
        check_folder(out)
        with replacing(out) as draft:
            if pictures:
                self._write_data_set(kind, draft, pictures)
            elif kind == "csv":
                write_table(draft, ("recording",) * batch + formats.CSV_COLUMNS, self._rows())
            elif batch:
                self._write_tree(kind, draft)
            else:
                self._write_one(kind, self._labelling(*self.recordings[0]), draft)

    def _inputs(self) -> list[Path]:
        inputs = [self.study.path / SUMMARY]
        for _, results in self.recordings:
            inputs += [*StoredResults(results, quiet=True).inputs, verdicts_file_of(results)]
        return inputs

    def _labelling(self, recording: Recording, results: Path) -> Labelling:
        stored = StoredResults(results, quiet=self.study.is_batch)
        return Labelling(stored, recording.feed, self.threshold)

    def _write_data_set(self, kind: str, out: Path, pictures: Pictures) -> None:
        writer = DataSetWriter(out, self.classes, pictures.per_second, pictures.reviewed_only)
        # Of two copies of one recording, the first is taken, so those with verdicts come first.
        ranked = sorted(self.recordings, key=lambda each: not verdicts_file_of(each[1]).exists())
        for recording, results in ranked:
            source = self.study.source_of(recording, pictures.source)
            try:
                writer.add(self._labelling(recording, results), source)
            except SourceError as error:
                if len(ranked) == 1:
                    raise
                log.warning("%s: left out: %s", recording.name, error)
        writer.finish(kind)

    def _write_tree(self, kind: str, out: Path) -> None:
        """`a/case.mp4` gives `a/case.xml`, unless `a/case.mkv` is there too."""
        names = [
            results.relative_to(self.study.path).with_suffix("") for _, results in self.recordings
        ]
        stems = Counter(str(name.with_suffix("")).casefold() for name in names)
        out.mkdir()
        for name, (recording, results) in zip(names, self.recordings, strict=True):
            stem = name.with_suffix("")
            path = out / f"{stem if stems[str(stem).casefold()] == 1 else name}{_SUFFIXES[kind]}"
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                self._write_one(kind, self._labelling(recording, results), path)
            except formats.NoTracksError as error:
                log.warning("%s: left out: %s", recording.name, error)
                path.unlink(missing_ok=True)

    def _write_one(self, kind: str, labelling: Labelling, out: Path) -> None:
        if kind == "mot":
            results = (each for each in labelling.stored if each.feed == labelling.feed)
            formats.write_mot((each.above(labelling.threshold) for each in results), out)
        elif kind == "cvat":
            formats.write_cvat(labelling, self.classes, out)
        else:
            write = formats.write_coco if kind == "coco" else formats.write_yolo
            write(_without_gaps(labelling), self.classes, out)

    def _rows(self) -> Iterator[tuple[object, ...]]:
        """The feeds of one file stay in the order of its lines."""
        batch = self.study.is_batch
        for group in [[each] for each in self.recordings] if batch else [self.recordings]:
            feeds = {each[0].feed: self._labelling(*each) for each in group}
            for result in next(iter(feeds.values())).stored:
                if labelling := feeds.get(result.feed):
                    for row in formats.csv_rows(result.above(labelling.threshold), labelling):
                        yield (group[0][0].name,) * batch + row


def _without_gaps(labelling: Labelling) -> Iterable[Labelled]:
    left_out = 0
    for frame in labelling:
        left_out += frame.lacks_confirmed
        if not frame.lacks_confirmed:
            yield frame
    if left_out:
        log.warning(
            "%s: %s may show a confirmed polyp with no box, and got no label; do not train on them",
            *(labelling.stored.path, several(left_out, "frame")),
        )


def export_weights(path: Path | None, out: Path, *, overwrite: bool) -> None:
    weights = Weights.open(find_weights(path))
    check_outputs([out], [weights.path], overwrite=overwrite)
    require_extra("onnx")
    from avpdn_stream.model.onnx import write_onnx

    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with replacing(out) as draft:
        write_onnx(weights, draft)
