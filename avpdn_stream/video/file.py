"""A video file decoded by PyAV, in software or with NVDEC."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import chain, dropwhile
from pathlib import Path
from threading import Event

import av
from av.container import InputContainer

from avpdn_stream.errors import SourceError
from avpdn_stream.video import ffmpeg
from avpdn_stream.video.av_picture import AvPicture, picture_of
from avpdn_stream.video.clock import Clock
from avpdn_stream.video.container import open_video, read_packets
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.layout import Layout
from avpdn_stream.video.picture import Frame
from avpdn_stream.video.selection import EVERYTHING, Selection
from avpdn_stream.video.source import Source
from avpdn_stream.video.timeline import Entry, IrregularError, Timeline

PREVIEW_PICTURES = 8
DAMAGE_REACH = 32  # frames: how far a fault may be from the gap it causes, given reordering


class VideoFile(Source):
    def __init__(self, path: Path) -> None:
        """Raises SourceError unless at least one frame can be decoded."""
        super().__init__(str(path), "pyav")
        self.path: Path = path
        self.files, self.size = [path], path.stat().st_size
        self._timeline: Timeline | None = None
        self.irregularity: str | None = None  # why there is no timeline
        container, stream = open_video(path)
        with container:
            self.interval_s = ffmpeg.frame_interval_s(stream)
            self.duration_s = (container.duration or 0) / av.time_base
            self.expected_frames = stream.frames or round(self.duration_s / self.interval_s) or None
            self._nvdec_obstacle = ffmpeg.nvdec_obstacle(stream.codec_context)
            first = next(_decode(container, stream, lambda fault: None), None)
            if first is None:
                raise SourceError(f"{path}: none of its frames can be decoded")
            self.layout, self._first_stamp_s = Layout.of(first[0]), first[1]
            self.first_frame = Rect(0, 0, *self.layout.upright_size)
            self.pixel_aspect = ffmpeg.pixel_aspect(stream, self.layout.quarter_turns)

    def use_nvdec(self, device: str) -> None:
        super().use_nvdec(device)
        if self._nvdec_obstacle:
            self.leave_nvdec(self._nvdec_obstacle)

    def _open(self) -> tuple[InputContainer, av.VideoStream]:
        if self.gpu:
            try:
                return open_video(self.path, ffmpeg.nvdec(self.gpu))
            except (SourceError, RuntimeError) as error:
                self.leave_nvdec(str(error.__cause__ or error))
        container, stream = open_video(self.path)
        stream.codec_context.thread_type = "AUTO"
        return container, stream

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Frame, None, None]:
        timeline = self.timeline(stop) if wanted.start_s > 0 else None
        entry, entered = timeline and timeline.entry(wanted.start_s), False
        if entry:
            with closing(self._frames(entry)) as frames:
                for frame in frames:
                    entered = True
                    yield frame
        if not entered:
            yield from self._frames(None)

    def timeline(self, stop: Event) -> Timeline | None:
        """Reads the whole file, once."""
        if self._timeline is None and self.irregularity is None:
            try:
                if self.layout.interlaced:  # a packet may hold one field
                    raise IrregularError("it is interlaced")
                self._timeline = Timeline.scan(self.path, self._first_stamp_s, stop)
            except IrregularError as error:
                self.irregularity = str(error)
        return self._timeline

    def _frames(self, entry: Entry | None) -> Generator[Frame, None, None]:
        clock, index, last_fault = Clock(self.interval_s), -1, None
        if entry:
            clock.tick(self._first_stamp_s)
            index = entry.index_wanted - 1

        def damaged(fault: str) -> None:
            nonlocal last_fault
            if last_fault is None or index - last_fault > DAMAGE_REACH:
                self.note_damage(f"near frame {index + 1} ({clock.now_s or 0:.2f} s): {fault}")
            last_fault = index

        container, stream = self._open()
        with container, closing(_decode(container, stream, damaged, entry)) as decoded:
            for frame, stamp_s in decoded:
                if self.gpu and frame.format.name != "cuda":
                    self.leave_nvdec("the card does not decode this video")
                before_s, time_s, step = clock.now_s, clock.tick(stamp_s), 1
                near_fault = last_fault is not None and index - last_fault <= DAMAGE_REACH
                if near_fault and before_s is not None:  # lost frames leave a gap in the numbers
                    step = max(1, round((time_s - before_s) / self.interval_s))
                index += step
                yield Frame(picture_of(frame), index, time_s)

    def preview(self) -> Iterator[AvPicture]:
        """Keyframes, at most one for every two seconds."""
        count = min(PREVIEW_PICTURES, int(self.duration_s / 2))
        if count < 2:
            return
        container, stream = open_video(self.path)
        with container, suppress(av.FFmpegError):  # frames() reports damage
            for step in range(count):
                offset = int((step + 0.5) / count * self.duration_s * av.time_base)
                container.seek((container.start_time or 0) + offset)
                for packet in read_packets(container, stream, lambda fault: None):
                    if packet.is_keyframe:
                        yield from map(AvPicture, stream.decode(packet) or stream.decode(None))
                        break


def _decode(
    container: InputContainer,
    stream: av.VideoStream,
    damaged: Callable[[str], None],
    entry: Entry | None = None,
) -> Generator[tuple[av.VideoFrame, float | None], None, None]:
    """Every frame that can be decoded, with its timestamp."""
    # AVI has no display times, only a slot for each frame: the nth frame shown takes the nth slot.
    slots: deque[int | None] | None = deque() if container.format.name == "avi" else None
    started = False  # a recording may begin between keyframes, which is no damage
    packets = read_packets(container, stream, (lambda fault: None) if entry else damaged)
    if entry:  # its timeline has vouched for the packets
        with suppress(av.FFmpegError):
            container.seek(entry.seek_stamp, stream=stream)
        packets = dropwhile(lambda packet: packet.pts != entry.keyframe_stamp, packets)
    for packet in chain(packets, [None]):
        started = started or packet is None or packet.is_keyframe
        if slots is not None and packet is not None and started:
            slots.append(packet.dts)
        try:
            frames = stream.decode(packet)
        except av.FFmpegError:
            frames = []
            if started:
                damaged("a frame cannot be decoded")
            if slots:
                slots.pop()
        for frame in frames:
            if entry and frame.pts is not None and frame.pts < entry.stamp_wanted:
                continue
            if frame.is_corrupt and started:
                damaged("a frame is corrupt")
            stamp = slots.popleft() if slots else frame.pts
            yield frame, None if stamp is None else float(stamp * (stream.time_base or 0))
