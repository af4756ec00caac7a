"""Video that is not simply the whole of one file: parts of files, or what comes through a pipe."""

import io
import os
import select
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from threading import Event
from typing import NamedTuple

CHUNK = 1 << 20
_KEPT = 1 << 25  # A pipe keeps this many of its first bytes, and at least as many of its latest.

type Media = Path | ByteStream


def size_of(media: Media) -> int:
    return media.stat().st_size if isinstance(media, Path) else media.size


class ByteStream(ABC):
    """Like a `Path`, it can be opened any number of times."""

    label: str
    size: int
    seekable = True

    @abstractmethod
    def read_at(self, position: int, most: int) -> bytes:
        """Returns at least one byte, unless the stream ends there."""

    def open(self, mode: str = "rb") -> io.BufferedReader:
        return io.BufferedReader(Reader(self))

    def __str__(self) -> str:
        return self.label


class Reader(io.RawIOBase):
    def __init__(self, stream: ByteStream, *, seekable: bool = True) -> None:
        self._stream, self._position, self._seekable = stream, 0, seekable

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def read(self, size: int = CHUNK) -> bytes:
        data = self._stream.read_at(self._position, size)
        self._position += len(data)
        return data

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._stream.size)[whence]
        return self._position


class Span(NamedTuple):
    path: Path
    start: int
    length: int


class Spliced(ByteStream):
    """Spans of files, read as one."""

    def __init__(self, label: str, spans: Sequence[Span]) -> None:
        self.label, self._spans = label, spans
        self._starts = list(accumulate((span.length for span in spans), initial=0))
        self.size = self._starts[-1]

    def read_at(self, position: int, most: int) -> bytes:
        if not 0 <= position < self.size:
            return b""
        number = bisect_right(self._starts, position) - 1
        span, offset = self._spans[number], position - self._starts[number]
        with span.path.open("rb", buffering=0) as file:
            file.seek(span.start + offset)
            return file.read(min(most, span.length - offset))


class Piped(ByteStream):
    """Reads a pipe as far as it is asked to, so that the writer waits and nothing is lost.

    Its first bytes are kept for reopening it, and its latest for the checks that look back.
    """

    seekable = False

    def __init__(self, label: str, descriptor: int) -> None:
        self.label, self._descriptor = label, descriptor
        self.size, self.ended, self.stop = 0, False, Event()
        self.interruption: BaseException | None = None  # FFmpeg's callback cannot pass one on.
        self._head, self._latest = b"", bytearray()
        with suppress(ImportError, AttributeError, OSError):  # Only Linux can widen a pipe.
            import fcntl

            fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, CHUNK)

    def take_whole(self, limit: int) -> None:
        """Keeps all of it in memory and makes it seekable, unless it is longer than that."""
        while not self.ended and self.size <= limit:
            self._take_more()
        self.seekable = self.ended

    def read_at(self, position: int, most: int) -> bytes:
        while position >= self.size and not self.ended:
            if len(self._latest) > 2 * _KEPT:
                self._head = self._head or bytes(self._latest[:_KEPT])
                self._latest = self._latest[-_KEPT:]
            self._take_more()
        if (offset := position - self.size + len(self._latest)) < 0:
            return self._head[position : position + most]
        return bytes(memoryview(self._latest)[offset : offset + most])

    def _take_more(self) -> None:
        data = b""
        try:
            while not self.stop.is_set():
                if os.name != "posix" or select.select([self._descriptor], [], [], 0.1)[0]:
                    data = os.read(self._descriptor, CHUNK)
                    break
        except (KeyboardInterrupt, SystemExit) as signal:
            self.interruption = signal
        self._latest += data
        self.size, self.ended = self.size + len(data), not data
