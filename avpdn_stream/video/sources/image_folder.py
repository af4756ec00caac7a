"""A folder of images, or one image, as a source."""

import logging
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.pictures.still import SUFFIXES, Still, list_images
from avpdn_stream.video.sources.base import STILL_WRITTEN, Place, Source
from avpdn_stream.video.sources.dicom import is_dicom

log = logging.getLogger(__name__)


class ImageFolder(Source):
    takes_fps = True

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if isinstance(place, Path) and (place.is_dir() or place.suffix.lower() in SUFFIXES):
            place.stat()  # It raises if the image is missing.
            return cls(place, settings.fps)
        return None

    def __init__(self, path: Path, fps: float | None, only: Sequence[Path] = ()) -> None:
        super().__init__(str(path), "pillow")
        self.files = only or (list_images(path) if path.is_dir() else [path])
        if not self.files and any(map(is_dicom, path.iterdir())):
            raise SourceError(f"{path}: holds DICOM files; give one of them, or use batch")
        if not self.files:
            raise SourceError(f"{path}: holds no images ({', '.join(sorted(SUFFIXES))})")
        if next(_readable(self.files), None) is None:
            Still.open(self.files[0])  # This raises, with the cause.
        if not only and path.is_dir() and (others := _left_out(path, self.files)):
            log.info(
                "%s: not read as images: %s",
                path,
                ", ".join(others[:3]) + ", ..." * (len(others) > 3),
            )
        self._recording = path if fps and path.is_dir() and not only else None
        self.expected_frames = len(self.files)
        self.stills = fps is None
        self.interval_s = 1 / fps if fps else self.interval_s
        self.path, self.end_s = path, len(self.files) * self.interval_s

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        for index, path in enumerate(self.files):
            time_s = None if self.stills else round(index * self.interval_s, 6)
            if wanted.ends_before(time_s) or not wanted.holds(index, time_s):
                continue
            try:
                still = Still.open(path)
            except SourceError as error:
                self.note_damage(str(error))
                continue
            yield Result.of(still, index, time_s, path.name)

    def is_finished(self) -> bool:
        if self._recording and len(list_images(self._recording)) > len(self.files):
            raise SourceError(f"{self.label}: {STILL_WRITTEN}")
        return True

    def preview(self) -> Iterator[Still]:
        return _readable(self.files[:: max(1, len(self.files) // 12)])


def _readable(paths: Sequence[Path]) -> Iterator[Still]:
    for path in paths:
        with suppress(SourceError):
            yield Still.open(path)


def _left_out(folder: Path, images: Sequence[Path]) -> list[str]:
    names = {path.name for path in folder.iterdir()} - {path.name for path in images}
    return sorted(name for name in names if name[0] != "." and name != "Thumbs.db")
