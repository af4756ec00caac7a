"""Decodes every frame of a file that can be decoded, and reports each that cannot."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import dropwhile

import av
from av.video.frame import PictureType

from avpdn_stream.video.decode.container import OpenVideo, open_video
from avpdn_stream.video.decode.ffmpeg import Packet
from avpdn_stream.video.decode.timeline import Entry

MAX_THREADS = 8  # Each of a decoder's threads holds one frame back.
_MAX_KEPT_BYTES = 1 << 27
# Other codecs have packets that rightly give no frame, and so does field-coded video in these.
_ONE_FRAME_FOR_EACH_PACKET = ("h264", "hevc")

Stamped = tuple[av.VideoFrame, float | None]


class Decoding:
    def __init__(self, video: OpenVideo, damaged: Callable[[str], None]) -> None:
        self.video, self.stream, self.damaged = video, video.stream, damaged
        # AVI has no display times, only slots: the nth frame shown takes the nth slot.
        self._slots = deque[int | None]() if video.container.format.name == "avi" else None
        self._started = False  # A recording may begin between keyframes, which is no damage.
        self._stamped = self._has_every_packet = True
        self._outstanding = Outstanding(video.stream.codec_context.name)

    def frames(self, entry: Entry | None = None) -> Generator[Stamped, None, None]:
        for frame in self._decode(entry):
            if self._outstanding.passes_over_one(frame):
                self.damaged("a frame is missing")
            if entry and frame.pts is not None and frame.pts < entry.stamp_wanted:
                continue
            if frame.is_corrupt and self._started:
                self.damaged("a frame is corrupt")
            stamp = self._slots.popleft() if self._slots else frame.pts if self._stamped else None
            yield frame, None if stamp is None else float(stamp * (self.stream.time_base or 0))
        if self._outstanding.ends_without_one():
            self.damaged("a frame is missing")

    def count_between(self, first_s: float, last_s: float) -> int | None:
        if not (self._stamped and self._has_every_packet):
            return None
        unit_s = float(self.stream.time_base or 1)
        return self._outstanding.count_between(round(first_s / unit_s), round(last_s / unit_s))

    def _decode(self, entry: Entry | None) -> Iterator[av.VideoFrame]:
        def packets_lost(fault: str) -> None:
            self._has_every_packet = False
            self.damaged(fault)

        # An entry comes from a timeline, whose scan has already checked the packets.
        packets = self.video.packets((lambda fault: None) if entry else packets_lost)
        if entry:
            with suppress(av.FFmpegError):
                self.video.container.seek(entry.seek_stamp, stream=self.stream)
            packets = dropwhile(lambda packet: packet.pts != entry.keyframe_stamp, packets)
        for number, packet in enumerate(packets):
            if number == 0:
                self._stamped = packet.pts is not None and self._slots is None
                self._started = self._is_indexed_as_keyframe(packet)
                self._outstanding.one_for_one &= self._stamped
            if not self._stamped:
                packet.pts = number  # Its frame is recognised by this.
            self._started |= packet.is_keyframe
            if self._started:
                self._outstanding.add(packet)
            if self._started and self._slots is not None:
                self._slots.append(packet.dts)
            yield from self._send(self.stream, packet)
        last = self._send(self.stream, None)
        again = self._outstanding.to_decode_again(last)
        yield from self._decode_without_threads(again) if again else last

    def _is_indexed_as_keyframe(self, packet: Packet) -> bool:
        """A damaged keyframe no longer looks like one."""
        entries = self.stream.index_entries
        if not len(entries):
            return False
        return entries[0].is_keyframe and entries[0].timestamp in (packet.dts, packet.pts)

    def _send(self, stream: av.VideoStream, packet: "Packet | None") -> list[av.VideoFrame]:
        try:
            return stream.codec_context.decode(packet)
        except av.FFmpegError:
            if self._started:
                self.damaged("a frame cannot be decoded")
            if self._slots and stream is self.stream:
                self._slots.popleft()
            return []

    def _decode_without_threads(self, packets: list[Packet]) -> Iterator[av.VideoFrame]:
        """With frame threads, a fault in the last packets silently ends the video before them."""
        with open_video(self.video.media) as video:
            video.stream.codec_context.thread_type = "SLICE"
            for packet in (*packets, None):
                yield from filter(self._outstanding.awaits, self._send(video.stream, packet))


class Outstanding:
    """The packets that a decoder has been given, and has not yet turned into frames."""

    def __init__(self, codec: str) -> None:
        self.one_for_one = codec in _ONE_FRAME_FOR_EACH_PACKET
        self._kept: deque[Packet] = deque()  # They start at a keyframe.
        self._kept_bytes = 0
        self._awaited: set[int | None] = set()
        self._due: set[int] = set()  # These timestamps are sure to give a frame.
        self._keyframe: int | None = None
        self._first = True

    def add(self, packet: Packet) -> None:
        self._keep(packet)
        stamp = packet.pts
        if stamp is None or (
            packet.is_keyframe and self._keyframe is not None and stamp <= self._keyframe
        ):
            self.one_for_one = False  # Timestamps may now repeat.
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
        """Whether a frame that was due before this one is missing. Call it for every frame."""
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
        """The final packets, unless the frames of the decoder's last flush account for them."""
        final = {packet.pts for packet in list(self._kept)[-2 * MAX_THREADS :]}
        missing = (final & self._awaited) - {frame.pts for frame in last}
        return list(self._kept) if missing and self._kept[0].is_keyframe else []

    def _keep(self, packet: Packet) -> None:
        kept = self._kept
        kept.append(packet)
        self._kept_bytes += packet.size
        surplus = int(self._kept_bytes > _MAX_KEPT_BYTES)
        if packet.is_keyframe:  # Enough is kept for all that threads and reordering hold back.
            older = list(kept)[: -4 * MAX_THREADS]
            surplus = max((n for n, each in enumerate(older) if each.is_keyframe), default=surplus)
        for _ in range(surplus):
            self._kept_bytes -= kept[0].size
            self._awaited.discard(kept.popleft().pts)
