"""Containers in which FFmpeg itself flags or logs nearly all loss."""

from pathlib import Path

import av

from avpdn_stream.video.decode.ffmpeg import Packet

_MATROSKA_HEADERS = 64  # bytes between two frames, at most
_REORDER_DEPTH = 8


class Flagged:
    def __init__(self, path: Path, stream: av.VideoStream) -> None:
        self.path, self.stream = path, stream

    def lost_before(self, packet: Packet) -> bool:
        return packet.is_corrupt

    def is_cut_short(self) -> bool:
        return False


class Mp4(Flagged):
    def is_cut_short(self) -> bool:
        index = self.stream.index_entries
        return bool(len(index)) and index[-1].pos + index[-1].size > self.path.stat().st_size


class Matroska(Flagged):
    """An element with a broken name is skipped as unknown: bytes go missing, and then time."""

    _last: "Packet | None" = None
    _suspicion = 0  # packets until a gap in the bytes is forgiven

    def lost_before(self, packet: Packet) -> bool:
        last, self._last, self._suspicion = self._last, packet, self._suspicion - 1
        # With sound in between, a gap in the bytes says nothing.
        if last and last.pos and packet.pos and len(self.stream.container.streams) == 1:
            if packet.pos - last.pos - last.size > _MATROSKA_HEADERS:
                self._suspicion = _REORDER_DEPTH
            if self._suspicion > 0 and last.duration and last.dts and packet.dts:
                return packet.is_corrupt or packet.dts - last.dts > 1.5 * last.duration
        return packet.is_corrupt
