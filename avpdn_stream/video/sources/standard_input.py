"""A recording that is piped into `run -`. Like a file, it loses no frame."""

import struct
import sys
from collections.abc import Generator
from threading import Event

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.decode.streams import Piped
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.dicom import starts_like_dicom
from avpdn_stream.video.sources.file import EncodedVideo

MAX_HELD = 1 << 30  # An MP4 with its index at the end may take this much memory.


class StandardInput(EncodedVideo):
    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if str(place) != "-":
            return None
        if sys.stdin is None or sys.stdin.isatty():
            raise UsageError("the source - is standard input, but nothing is piped into it")
        pipe = Piped("standard input", sys.stdin.fileno())
        try:
            return cls(pipe)
        finally:
            if pipe.interruption:
                raise pipe.interruption

    def __init__(self, pipe: Piped) -> None:
        self._pipe = pipe
        if not (head := pipe.open().read(132)):
            raise SourceError(f"{pipe}: is empty")
        if starts_like_dicom(head):
            raise SourceError(f"{pipe}: DICOM cannot be piped; give the file's name")
        if head[4:8] in (b"ftyp", b"wide", b"mdat") and _has_its_index_last(pipe):
            pipe.take_whole(MAX_HELD)
            if not pipe.seekable:
                raise SourceError(
                    f"{pipe}: this MP4 has its index at the end, and is too long to hold in "
                    "memory; give the file's name, or pipe it as Matroska or MPEG-TS"
                )
        super().__init__(pipe)
        self.software_only = True  # After a fault on a GPU, it could not start again.
        if not pipe.seekable:
            self.duration_s, self.irregularity = 0, "it is a pipe"

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        self._pipe.stop = stop
        return super().frames(stop, wanted)

    def note_damage(self, what: str) -> None:
        if not self._pipe.stop.is_set():  # A stop ends the stream at any byte.
            super().note_damage(what)


def _has_its_index_last(pipe: Piped) -> bool:
    """Walks an MP4's top-level boxes, each of which starts with its length and its kind."""
    with pipe.open() as file:
        while len(header := file.read(8)) == 8:
            length, kind = struct.unpack(">I4s", header)
            if kind in (b"moov", b"mdat") or length < 8:
                return kind == b"mdat"
            file.seek(length - 8, 1)
    return False
