"""Notices the loss of packets that FFmpeg passes over in silence, in each kind of container."""

from array import array
from bisect import bisect_left

import av
import numpy as np

from avpdn_stream.video.decode.ffmpeg import Packet
from avpdn_stream.video.decode.streams import Media, size_of

_MATROSKA_HEADERS = 64  # At most this many bytes lie between two frames.
_REORDER_DEPTH = 8
_AVI_CHUNK_HEADER = 8
# A transport stream's own packets are called cells here. They are plain, timed or with parity.
CELL_SIZES = (188, 192, 204)
_SYNC = 0x47
_PADDING = 4096 + 204  # This many zeros may fill a disk block and end its last cell.
_MAX_SPAN = 1 << 26  # No frame has this many bytes.


class Flagged:
    """A container in which FFmpeg itself flags or logs nearly all loss."""

    def __init__(self, path: Media, stream: av.VideoStream) -> None:
        self.path, self.stream = path, stream

    def lost_before(self, packet: Packet) -> bool:
        return packet.is_corrupt

    def is_cut_short(self) -> bool:
        return False


class Mp4(Flagged):
    def is_cut_short(self) -> bool:
        index = self.stream.index_entries
        return bool(len(index)) and index[-1].pos + index[-1].size > size_of(self.path)


class Matroska(Flagged):
    """An element with a broken name is skipped as unknown: bytes go missing, and then time."""

    _last: "Packet | None" = None
    _suspicion = 0  # After this many more packets, a gap in the bytes is forgotten.

    def lost_before(self, packet: Packet) -> bool:
        last, self._last, self._suspicion = self._last, packet, self._suspicion - 1
        # With sound in between, a gap in the bytes says nothing.
        if last and last.pos and packet.pos and len(self.stream.container.streams) == 1:
            if packet.pos - last.pos - last.size > _MATROSKA_HEADERS:
                self._suspicion = _REORDER_DEPTH
            if self._suspicion > 0 and last.duration and last.dts and packet.dts:
                return packet.is_corrupt or packet.dts - last.dts > 1.5 * last.duration
        return packet.is_corrupt


class AviIndex:
    """In an AVI file, FFmpeg skips what it cannot read, and numbers on as if nothing were gone."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.stream, entries = stream, stream.index_entries
        # They are copied now, since FFmpeg rewrites the entries as it miscounts.
        self._positions = array("q", (entry.pos + _AVI_CHUNK_HEADER for entry in entries))
        self._slots = array("q", (entry.timestamp for entry in entries))
        self._next_entry, self._last_slot = 0, -1

    def lost_before(self, packet: Packet) -> bool:
        """Also gives the packet its true slot, as `dts`."""
        entry, lost = bisect_left(self._positions, packet.pos or 0), False
        if entry < len(self._positions) and self._positions[entry] == packet.pos:
            packet.dts, lost = self._slots[entry], entry > self._next_entry
            self._next_entry = entry + 1
        self._last_slot = self._last_slot if packet.dts is None else packet.dts
        return lost or packet.is_corrupt

    def is_cut_short(self) -> bool:
        stream = self.stream
        # FFmpeg scales the header's duration down to the bytes that it finds.
        if stream.duration is not None and stream.duration < stream.frames:
            return True
        # Slots at the end may be empty, but then the index ends there too.
        return self._last_slot + 1 < stream.frames and [self._last_slot] != list(self._slots[-1:])


class Continuity:
    """Checks a transport stream's sync bytes and counters, from one frame to the next.

    FFmpeg misses lost frames there, and takes the join of two recordings for damage.
    """

    def __init__(self, path: Media, pid: int) -> None:
        self.path, self.pid = path, pid
        self._last: tuple[int, int] | None = None  # It is a position and a decoding time.
        self._step = 0

    def lost_before(self, packet: Packet) -> bool:
        if packet.pos is None or packet.dts is None:
            return False
        last, self._last = self._last, (packet.pos, packet.dts)
        if (
            last is None or packet.pos <= last[0] or packet.dts < last[1]
        ):  # Time jumps back at a join.
            return False
        if (span := packet.pos - last[0]) > _MAX_SPAN:
            return True
        with self.path.open("rb") as file:
            file.seek(last[0])
            data = file.read(span + CELL_SIZES[0])
        paused = packet.dts - last[1] > 1.5 * self._step > 0
        self._step = packet.dts - last[1]
        return not any(
            self._unbroken(data, size, paused) for size in CELL_SIZES if span % size == 0
        )

    def is_cut_short(self) -> bool:
        """A copy that was broken off ends in the middle of a cell, or in zeros."""
        length = size_of(self.path)
        with self.path.open("rb") as file:
            file.seek(max(0, length - 2 * _PADDING))
            tail = file.read(2 * _PADDING)
        zeros = len(tail) - len(tail.rstrip(b"\0"))
        last_cells = length - zeros - (self._last[0] if self._last else 0)
        in_mid_cell = all(-last_cells % size > zeros for size in CELL_SIZES)
        return in_mid_cell or zeros > _PADDING

    def _unbroken(self, data: bytes, size: int, paused: bool) -> bool:
        start = 4 if size == 192 and data[4::size].count(_SYNC) > data[::size].count(_SYNC) else 0
        octets = np.frombuffer(data, np.uint8)[start:]
        cells = len(octets[5::size])
        sync, high, low, control, extra, flags = (octets[n::size][:cells] for n in range(6))
        ours = ((high & 0x1F).astype(int) << 8 | low == self.pid) & (control & 0x10 > 0)
        announced = ((control & 0x20 > 0) & (extra > 0) & (flags & 0x80 > 0))[ours][1:]
        steps = np.diff(control[ours]) & 0x0F  # A cell may be sent twice.
        # A frame that begins in between, where time is unaccounted for, had a broken header.
        unread = paused and np.count_nonzero(high[ours] & 0x40) > 2
        return not unread and bool((sync == _SYNC).all() and ((steps <= 1) | announced).all())


def watch_for_loss(path: Media, stream: av.VideoStream) -> Continuity | AviIndex | Flagged:
    """Ask its `lost_before` of each packet in turn, and then its `is_cut_short`."""
    kind = stream.container.format.name.partition(",")[0]
    if kind == "mpegts":
        return Continuity(path, stream.id)
    if kind == "avi":
        return AviIndex(stream)
    return {"mov": Mp4, "matroska": Matroska}.get(kind, Flagged)(path, stream)
