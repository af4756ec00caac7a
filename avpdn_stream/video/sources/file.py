"""A video file decoded by PyAV, in software or with NVDEC."""

import math
import signal
import stat
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from pathlib import Path
from threading import Event

import av

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import SourceError, one_line
from avpdn_stream.core.files import fingerprint
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.decode.container import OpenVideo, open_video
from avpdn_stream.video.decode.decoding import MAX_THREADS, Decoding
from avpdn_stream.video.decode.numbering import Numbering
from avpdn_stream.video.decode.streams import Media
from avpdn_stream.video.decode.timeline import Entry, IrregularError, Timeline
from avpdn_stream.video.pictures.av_frame import AvPicture, picture_of
from avpdn_stream.video.pictures.layout import Layout
from avpdn_stream.video.sources.base import STILL_WRITTEN, Place, Source

PREVIEW_PICTURES = 8
SETTLE_S = 5.0  # A recorder that has written nothing for this long has finished.


class _ShortcutError(Exception):
    """NVDEC or a seek met trouble. Plain decoding from the start tells whether the file is bad."""


class FileWatch:
    """Notices that a recording has changed since it was opened, or may be about to."""

    def __init__(self, path: Path) -> None:
        self.path, self._first = path, path.stat()
        if not stat.S_ISREG(self._first.st_mode):
            raise SourceError(f"{path}: is a pipe or a device, not a file")
        if not self._first.st_size:
            raise SourceError(f"{path}: the file is empty")
        age_s = max(0.0, time.time() - self._first.st_mtime)  # A share's clock may run ahead.
        self._settled = time.monotonic() + SETTLE_S - age_s

    def is_finished(self) -> bool:
        settled = time.monotonic() >= self._settled or self._has_no_writer()
        with suppress(FileNotFoundError):  # A recording may be moved away once it has been read.
            now = self.path.stat()
            if (now.st_size, now.st_mtime_ns) != (self._first.st_size, self._first.st_mtime_ns):
                raise SourceError(f"{self.path}: {STILL_WRITTEN}")
        return settled

    def _has_no_writer(self) -> bool:
        """Linux grants a file's owner a read lease only if nobody has the file open to write."""
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError), self.path.open("rb") as file:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # A writer would send us SIGIO.
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                return True
        return False


class EncodedVideo(Source):
    def __init__(self, media: Media) -> None:
        """Raises SourceError unless at least one frame can be decoded."""
        super().__init__(str(media), "pyav")
        self.media = media
        self._timeline: Timeline | None = None
        self.irregularity: str | None = None  # This says why there is no timeline.
        with open_video(media) as video:
            container, stream = video.container, video.stream
            self.format = container.format.name
            self.interval_s = ffmpeg.frame_interval_s(stream)
            self.duration_s = (container.duration or 0) / av.time_base
            if self.format.startswith("mov"):  # Other durations may be guesses.
                self.end_s = self.duration_s or math.inf
            self.expected_frames = stream.frames or round(self.duration_s / self.interval_s) or None
            self._nvdec_obstacle = ffmpeg.nvdec_obstacle(stream.codec_context)
            first = next(Decoding(video, lambda fault: None).frames(), None)
            if first is None:
                raise SourceError(f"{media}: none of its frames can be decoded")
            self.layout, self._first_stamp_s = Layout.of(first[0]), first[1]
            self.software_only = self.layout.needs_colour_mapping
            self.first_frame = Rect(0, 0, *self.layout.upright_size)
            self.pixel_aspect = ffmpeg.pixel_aspect(stream, self.layout.quarter_turns)

    def use_nvdec(self, device: str) -> None:
        super().use_nvdec(device)
        if self._nvdec_obstacle:
            self.leave_nvdec(self._nvdec_obstacle)

    def _open(self) -> OpenVideo:
        try:
            video = open_video(self.media, ffmpeg.nvdec(self.gpu) if self.gpu else None)
        except (SourceError, RuntimeError) as error:
            if not self.gpu:
                raise
            raise _ShortcutError(error.__cause__ or error) from error
        if not self.gpu:  # When it is played as a live feed, it must not decode ahead.
            video.stream.codec_context.thread_type = "SLICE" if self.live else "AUTO"
            video.stream.codec_context.thread_count = min(MAX_THREADS, usable_cores())
        return video

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        timeline = self.timeline(stop) if wanted.start_s > 0 else None
        entry, last = timeline.entry(wanted.start_s) if timeline else None, -1
        while not stop.is_set():
            try:
                with closing(self._frames(entry)) as frames:
                    for frame in frames:
                        if frame.frame > last:
                            last = frame.frame
                            yield frame
                        elif stop.is_set():
                            return
                if last >= 0 or entry is None:
                    return
                raise _ShortcutError("a seek missed")
            except _ShortcutError as error:
                if self.gpu:
                    self.leave_nvdec(one_line(error))
                else:
                    entry, self._timeline, self.irregularity = None, None, str(error)

    def timeline(self, stop: Event) -> Timeline | None:
        """The first call reads all of the file's packets."""
        if self._timeline is None and self.irregularity is None:
            try:
                if self.layout.interlaced:  # a packet may hold one field
                    raise IrregularError("it is interlaced")
                self._timeline = Timeline.scan(self.media, self._first_stamp_s, stop)
            except IrregularError as error:
                self.irregularity = str(error)
        return self._timeline

    def _frames(self, entry: Entry | None) -> Generator[Result, None, None]:
        def give_up(fault: str) -> None:
            raise _ShortcutError(fault)

        numbering = Numbering(self.interval_s, give_up if self.gpu or entry else self.note_damage)
        if entry:
            numbering.clock.tick(self._first_stamp_s)
            numbering.index = entry.index_wanted - 1
        video = self._open()
        start, unit_s = video.stream.start_time, float(video.stream.time_base or 0)
        start_s = None if start is None else start * unit_s
        decoding = Decoding(video, numbering.damaged)
        with video, closing(decoding.frames(entry)) as decoded:
            for frame, index, time_s in numbering.number(decoded, start_s, decoding.count_between):
                if entry and index == entry.index_wanted and frame.pts != entry.stamp_wanted:
                    give_up("its keyframes do not all give a picture")
                if self.gpu and (obstacle := ffmpeg.surface_obstacle(frame)):
                    raise _ShortcutError(obstacle)
                yield Result.of(picture_of(frame), index, time_s)

    def preview(self) -> Iterator[AvPicture]:
        """Yields keyframes, at most one for every two seconds."""
        count = min(PREVIEW_PICTURES, int(self.duration_s / 2))
        if count < 2:
            return
        with open_video(self.media) as video, suppress(av.FFmpegError):  # `frames` reports damage.
            container, stream = video.container, video.stream
            for step in range(count):
                offset = int((step + 0.5) / count * self.duration_s * av.time_base)
                container.seek((container.start_time or 0) + offset)
                for packet in video.packets(lambda fault: None):
                    if packet.is_keyframe:
                        yield from map(AvPicture, stream.decode(packet) or stream.decode(None))
                        break


class VideoFile(EncodedVideo):
    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        return cls(place) if isinstance(place, Path) else None

    def __init__(self, path: Path, media: Media | None = None) -> None:
        """`media` is the video's bytes, where they are not simply the file's."""
        self._watch = FileWatch(path)
        super().__init__(media or path)
        self.path: Path = path
        self.files, self.fingerprint = [path], fingerprint(path)

    def is_finished(self) -> bool:
        return self._watch.is_finished()
