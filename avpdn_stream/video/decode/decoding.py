"""Every frame of a file that can be decoded, with its timestamp, and word of each that cannot."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import dropwhile

import av

from avpdn_stream.video.decode.container import OpenVideo, open_video
from avpdn_stream.video.decode.ffmpeg import Packet
from avpdn_stream.video.decode.outstanding import Outstanding
from avpdn_stream.video.decode.timeline import Entry

Stamped = tuple[av.VideoFrame, float | None]


class Decoding:
    def __init__(self, video: OpenVideo, damaged: Callable[[str], None]) -> None:
        self.video, self.stream, self.damaged = video, video.stream, damaged
        # AVI has no display times, only slots: the nth frame shown takes the nth slot.
        self._slots = deque[int | None]() if video.container.format.name == "avi" else None
        self._started = False  # a recording may begin between keyframes, which is no damage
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

        # An entry comes from a timeline, which has vouched for the packets.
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
                packet.pts = number  # to know its frame by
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
        with open_video(self.video.path) as video:
            video.stream.codec_context.thread_type = "SLICE"
            for packet in (*packets, None):
                yield from filter(self._outstanding.awaits, self._send(video.stream, packet))
