"""The time and number of every frame of a regular file, from its packets and without decoding."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from threading import Event
from typing import NamedTuple

from avpdn_stream.settings import SLACK_S
from avpdn_stream.video.decode.container import open_video
from avpdn_stream.video.decode.streams import Media


class IrregularError(Exception):
    """Only decoding the file from its start would give its frames' true numbers and times."""


class Entry(NamedTuple):
    """A way into the middle of a file. Stamps are in the stream's own unit."""

    seek_stamp: int
    keyframe_stamp: int
    index_wanted: int
    stamp_wanted: int


@dataclass(frozen=True)
class Timeline:
    stamps: list[int]  # These are the frames that a player shows, in order.
    keyframes: list[int]
    hidden: int  # This many packets are not shown, as after a trim.
    unit_s: float

    @classmethod
    def scan(cls, path: Media, first_stamp_s: float | None, stop: Event) -> "Timeline":
        def refuse(fault: str) -> None:
            raise IrregularError(fault)

        with open_video(path) as video:
            kind, unit_s = video.container.format.name, float(video.stream.time_base or 0)
            if first_stamp_s is None or not kind.startswith(("mov", "matroska", "mpegts")):
                raise IrregularError(f"its container is {kind}")
            stamps, keyframes, hidden, latest = [], [], 0, None
            for packet in video.packets(refuse):
                if packet.pts is None or (
                    packet.is_keyframe and latest is not None and packet.pts <= latest
                ):
                    raise IrregularError("its timestamps are missing or jump back")
                if stop.is_set():
                    refuse("stopped")
                latest = packet.pts if latest is None else max(latest, packet.pts)
                if packet.is_keyframe:
                    keyframes.append(packet.pts)
                if packet.is_discard or packet.pts < round(first_stamp_s / unit_s):
                    hidden += 1
                else:
                    stamps.append(packet.pts)
        if not keyframes or len(set(stamps)) != len(stamps):
            refuse("it has no keyframe, or its timestamps repeat")
        return cls(sorted(stamps), keyframes, hidden, unit_s)

    def time_s(self, stamp: int) -> float:
        return round((stamp - self.stamps[0]) * self.unit_s, 6)

    def entry(self, time_s: float) -> Entry | None:
        """The way to the first frame from that time on, or None if the start is as near."""
        index = min(
            len(self.stamps) - 1, bisect_left(self.stamps, time_s - SLACK_S, key=self.time_s)
        )
        key = bisect_right(self.keyframes, self.stamps[index]) - 1
        if key < 1:
            return None
        # Seeking can land late in a container without an index, so it aims a keyframe early.
        return Entry(self.keyframes[key - 1], self.keyframes[key], index, self.stamps[index])
