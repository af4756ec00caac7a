"""Loss in an AVI file. FFmpeg skips what it cannot read and numbers on as if nothing were gone."""

from array import array
from bisect import bisect_left

import av

from avpdn_stream.video.decode.ffmpeg import Packet

_CHUNK_HEADER = 8  # bytes


class AviIndex:
    def __init__(self, stream: av.VideoStream) -> None:
        self.stream, entries = stream, stream.index_entries
        # Copied now, since FFmpeg rewrites the entries as it miscounts.
        self._positions = array("q", (entry.pos + _CHUNK_HEADER for entry in entries))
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
