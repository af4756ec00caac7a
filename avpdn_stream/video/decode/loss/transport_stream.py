"""Loss in an MPEG transport stream. FFmpeg misses lost frames, and takes a join for damage."""

from pathlib import Path

import numpy as np

from avpdn_stream.video.decode.ffmpeg import Packet

CELL_SIZES = (188, 192, 204)  # of the stream's own packets: plain, with time codes, with parity
_SYNC = 0x47
_PADDING = 4096 + 204  # zeros that fill a disk block and end its last cell
_MAX_SPAN = 1 << 26  # bytes; no frame is this long


class Continuity:
    """Checks the sync bytes and counters between one frame's first cell and the next one's."""

    def __init__(self, path: Path, pid: int) -> None:
        self.path, self.pid = path, pid
        self._last: tuple[int, int] | None = None  # position and decoding time
        self._step = 0

    def lost_before(self, packet: Packet) -> bool:
        if packet.pos is None or packet.dts is None:
            return False
        last, self._last = self._last, (packet.pos, packet.dts)
        if last is None or packet.pos <= last[0] or packet.dts < last[1]:  # the last is a join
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
        """In mid-cell, or with zeros for the rest, as a copy that was broken off leaves it."""
        length = self.path.stat().st_size
        with self.path.open("rb") as file:
            file.seek(max(0, length - 2 * _PADDING))
            tail = file.read()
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
        steps = np.diff(control[ours]) & 0x0F  # a cell may be sent twice
        # A frame that begins in between, where time is unaccounted for, had a broken header.
        unread = paused and np.count_nonzero(high[ours] & 0x40) > 2
        return not unread and bool((sync == _SYNC).all() and ((steps <= 1) | announced).all())
