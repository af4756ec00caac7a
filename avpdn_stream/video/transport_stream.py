"""Loss in an MPEG transport stream. FFmpeg misses lost frames, and takes a join for damage."""

from pathlib import Path

import numpy as np

from avpdn_stream.video.ffmpeg import Packet

CELL_SIZES = (188, 192, 204)  # of the stream's own packets: plain, with time codes, with parity
_SYNC = 0x47
_MAX_SPAN = 1 << 26  # bytes; no frame is this long


class Continuity:
    """Checks the sync bytes and counters between one frame's first cell and the next one's."""

    def __init__(self, path: Path, pid: int) -> None:
        self.path, self.pid = path, pid
        self._last: tuple[int, int] | None = None  # position and decoding time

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
        return not any(self._unbroken(data, size) for size in CELL_SIZES if span % size == 0)

    def _unbroken(self, data: bytes, size: int) -> bool:
        start = 4 if size == 192 and data[4::size].count(_SYNC) > data[::size].count(_SYNC) else 0
        octets = np.frombuffer(data, np.uint8)[start:]
        cells = len(octets[5::size])
        sync, high, low, control, extra, flags = (octets[n::size][:cells] for n in range(6))
        ours = ((high & 0x1F).astype(int) << 8 | low == self.pid) & (control & 0x10 > 0)
        announced = ((control & 0x20 > 0) & (extra > 0) & (flags & 0x80 > 0))[ours][1:]
        steps = np.diff(control[ours]) & 0x0F  # a cell may be sent twice
        return bool((sync == _SYNC).all() and ((steps <= 1) | announced).all())
