"""One recording that its recorder split into several files."""

import hashlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from threading import Event

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.files import VIDEO_SUFFIXES, fingerprint, is_hidden
from avpdn_stream.core.picture import Picture
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.decode.container import open_video
from avpdn_stream.video.decode.streams import Media, Span, Spliced
from avpdn_stream.video.pictures.still import list_images, natural_key
from avpdn_stream.video.sources.base import STILL_WRITTEN, Place, Source
from avpdn_stream.video.sources.dicom import Dicom, DicomVideo, is_dicom
from avpdn_stream.video.sources.file import PREVIEW_PICTURES, FileWatch, VideoFile

# A file in one of these formats may have been cut at any byte.
_BYTE_STREAMS = ("mpegts", "mpeg", "mpegvideo", "h264", "hevc")
_MAX_HEADER = 4096  # More bytes than this before the first frame are the rest of another.
_EARLY_S = 0.001  # A seek aims this much early, since times are rounded.


def list_videos(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if not is_hidden(path.name))
    videos = (path for path in files if path.suffix.lower() in VIDEO_SUFFIXES)
    return sorted(videos, key=lambda path: natural_key(path.name))


class Segments(Source):
    """Frame numbers and times run on from file to file, so a track crosses each cut."""

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if not (isinstance(place, Path) and place.is_dir()):
            return None
        videos = list_videos(place) if settings.join or not list_images(place) else None
        return cls(videos, place) if videos else None

    def __init__(self, files: Sequence[Path], folder: Path | None = None) -> None:
        super().__init__(str(folder or " + ".join(map(str, files))), "pyav")
        self.files, self.path, self._folder = files, folder or files[0], folder
        self._watches = [FileWatch(path) for path in files]
        self.parts = [self._open_part(group) for group in _groups(files)]
        first, self.software_only = self.parts[0], any(p.software_only for p in self.parts)
        self.interval_s, self.first_frame = first.interval_s, first.first_frame
        self.pixel_aspect = first.pixel_aspect
        self.fingerprint = hashlib.sha256("".join(map(fingerprint, files)).encode()).hexdigest()
        counts = [part.expected_frames or 0 for part in self.parts]
        self.expected_frames = sum(counts) if all(counts) else None

    def _open_part(self, files: list[Path]) -> VideoFile:
        path, spans = files[0], [Span(each, 0, each.stat().st_size) for each in files]
        if not is_dicom(path):
            part = VideoFile(path, Spliced(str(path), spans) if files[1:] else path)
        elif (dicom := Dicom(path)).holds_video:
            part = DicomVideo(dicom)
        else:
            raise SourceError(f"{path}: holds pictures, and only video can be joined")
        part.damage, part.fallbacks = self.damage, self.fallbacks
        part.place_prefix = f"{path.name}: "
        return part

    def use_nvdec(self, device: str) -> None:
        super().use_nvdec(device)
        for part in self.parts:
            part.use_nvdec(device)

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        first, start_s = 0, 0.0
        for part in self.parts:
            count, last_s, skip_s = 0, 0.0, max(0.0, wanted.start_s - start_s - _EARLY_S)
            if skip_s and (timeline := part.timeline(stop)):
                count, last_s = len(timeline.stamps), timeline.time_s(timeline.stamps[-1])
            if last_s >= skip_s or not count:
                if first and not _start_of(part.media)[1]:
                    part.note_damage("it starts between keyframes, so its first frames are lost")
                with closing(part.frames(stop, Selection(skip_s))) as results:
                    for result in results:
                        count, last_s = result.frame + 1, result.time_s or 0.0
                        result.frame += first
                        result.time_s = round(start_s + last_s, 6)
                        yield result
                self.errors = sum(each.errors for each in self.parts)
                self.decoder = part.decoder
            if stop.is_set():
                return
            first, start_s = first + count, start_s + last_s + part.interval_s

    def preview(self) -> Iterator[Picture]:
        parts = self.parts[:: max(1, len(self.parts) // PREVIEW_PICTURES)]
        for part in parts:
            yield from islice(part.preview(), max(2, PREVIEW_PICTURES // len(parts)))

    def is_finished(self) -> bool:
        if self._folder and len(list_videos(self._folder)) > len(self.files):
            raise SourceError(f"{self.label}: {STILL_WRITTEN}")
        return all(watch.is_finished() for watch in self._watches)


def _start_of(media: Media) -> tuple[str, bool]:
    """Its format, and whether its video can be decoded from the very start."""
    with open_video(media) as video:
        kind, packet = video.container.format.name, next(video.packets(lambda fault: None), None)
    if packet is None or (kind in _BYTE_STREAMS and (packet.pos or 0) > _MAX_HEADER):
        return kind, False
    return kind, packet.is_keyframe


def _groups(files: Sequence[Path]) -> list[list[Path]]:
    """A file that takes up the bytes of the one before it is read together with that one."""
    groups, is_byte_stream = list[list[Path]](), False
    for path in files:
        try:
            kind, stands_alone = ("dicom", True) if is_dicom(path) else _start_of(path)
        except SourceError:
            kind, stands_alone = "", False
        if is_byte_stream and not stands_alone:
            groups[-1].append(path)
        else:
            groups.append([path])
            is_byte_stream = kind in _BYTE_STREAMS
    return groups
