"""The packets that a decoder has been given, and has not yet turned into frames."""

from collections import deque

import av
from av.video.frame import PictureType

from avpdn_stream.video.decode.ffmpeg import Packet

MAX_THREADS = 8  # of a decoder; each holds a frame back
_MAX_KEPT_BYTES = 1 << 27
# Others have packets that rightly give no frame, and so does field-coded video in these.
_ONE_FRAME_FOR_EACH_PACKET = ("h264", "hevc")


class Outstanding:
    def __init__(self, codec: str) -> None:
        self.one_for_one = codec in _ONE_FRAME_FOR_EACH_PACKET
        self._kept: deque[Packet] = deque()  # from a keyframe on
        self._kept_bytes = 0
        self._awaited: set[int | None] = set()
        self._due: set[int] = set()  # those of them that are sure to give a frame
        self._keyframe: int | None = None
        self._first = True

    def add(self, packet: Packet) -> None:
        self._keep(packet)
        stamp = packet.pts
        if stamp is None or (
            packet.is_keyframe and self._keyframe is not None and stamp <= self._keyframe
        ):
            self.one_for_one = False  # stamps may now repeat
        if packet.is_keyframe or self._keyframe is None:
            self._keyframe = stamp
        if not packet.is_discard:
            self._awaited.add(stamp)
            # A frame shown before its keyframe may refer to video that was trimmed off.
            if self.one_for_one and stamp is not None and stamp >= (self._keyframe or 0):
                self._due.add(stamp)

    def awaits(self, frame: av.VideoFrame) -> bool:
        return frame.pts in self._awaited

    def passes_over_one(self, frame: av.VideoFrame) -> bool:
        """Call for each frame that comes out."""
        self._awaited.discard(frame.pts)
        self.one_for_one &= not frame.interlaced_frame
        if frame.pts is None or not self.one_for_one:
            return False
        reached = {stamp for stamp in self._due if stamp <= frame.pts}
        self._due -= reached
        # With intra refresh, the first picture is whole only some frames after its "keyframe".
        refreshing, self._first = self._first and frame.pict_type != PictureType.I, False
        return bool(reached - {frame.pts}) and not refreshing

    def count_between(self, first: int, last: int) -> int | None:
        stamps = {packet.pts for packet in self._kept if packet.pts is not None}
        return sum(first < stamp < last for stamp in stamps) if first in stamps else None

    def ends_without_one(self) -> bool:
        return self.one_for_one and bool(self._due)

    def to_decode_again(self, last: list[av.VideoFrame]) -> list[Packet]:
        """Nothing, if `last`, the frames of the final flush, make up for the final packets."""
        final = {packet.pts for packet in list(self._kept)[-2 * MAX_THREADS :]}
        missing = (final & self._awaited) - {frame.pts for frame in last}
        return list(self._kept) if missing and self._kept[0].is_keyframe else []

    def _keep(self, packet: Packet) -> None:
        kept = self._kept
        kept.append(packet)
        self._kept_bytes += packet.size
        surplus = int(self._kept_bytes > _MAX_KEPT_BYTES)
        if packet.is_keyframe:  # keep enough for all that the threads and reordering hold back
            older = list(kept)[: -4 * MAX_THREADS]
            surplus = max((n for n, each in enumerate(older) if each.is_keyframe), default=surplus)
        for _ in range(surplus):
            self._kept_bytes -= kept[0].size
            self._awaited.discard(kept.popleft().pts)
