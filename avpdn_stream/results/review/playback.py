"""Gives the page any frame of stored results as a JPEG, without reading the recording up to it.

The server decodes, so the page plays whatever a run can read, and a box always lies on the very
frame that it was found on.
"""

import math
from bisect import bisect_right
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain, dropwhile, islice
from threading import Event, Lock
from typing import NamedTuple

import av
import cv2

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.picture import Picture, on_host, whole
from avpdn_stream.core.records import Result
from avpdn_stream.results.pictures import with_pictures
from avpdn_stream.video.decode.container import OpenVideo, open_video
from avpdn_stream.video.decode.decoding import Decoding
from avpdn_stream.video.decode.ffmpeg import Packet
from avpdn_stream.video.decode.streams import Media
from avpdn_stream.video.pictures.av_frame import picture_of
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.file import EncodedVideo
from avpdn_stream.video.sources.segments import Segments

JPEG_QUALITY = 92
CLOSE_UP_HEIGHT = 256
SEEK_PAST_S = 2.0  # A nearer frame is reached as quickly by decoding on.
SAME_TIME_S = 2e-3
MAX_THREADS = 4
REORDER_DEPTH = 16

# Each item is a picture with its time, or with its frame number.
type Frames = Generator[tuple[float, av.VideoFrame], None, None]


class Playback:
    def __init__(self, source: Source, records: Sequence[Result], every: int) -> None:
        videos: Sequence[Source] = source.parts if isinstance(source, Segments) else [source]
        encoded = [each for each in videos if isinstance(each, EncodedVideo)]
        seeker = _Seeker(encoded, records, every) if encoded else None
        self.pixel_aspect = source.pixel_aspect
        # Close-ups have a decoder of their own, so that they do not interrupt play.
        self._playing, self._aside = (_Cursor(source, records, seeker) for _ in range(2))

    def jpeg(self, index: int) -> bytes:
        """That record's whole frame, at full size."""
        picture = self._playing.picture(index)
        return _jpeg(picture, whole(picture), picture.width, picture.height)

    def close_up(self, index: int, xyxy: tuple[float, float, float, float]) -> bytes:
        """A box with some of its surroundings."""
        picture, (x1, y1, x2, y2) = self._aside.picture(index), xyxy
        reach_y = 0.65 * max((x2 - x1) * self.pixel_aspect, y2 - y1, 32)
        x, y, reach_x = (x1 + x2) / 2, (y1 + y2) / 2, reach_y / self.pixel_aspect
        area = Rect(*map(round, (x - reach_x, y - reach_y, x + reach_x, y + reach_y)))
        if not (area := area.on_even_pixels(picture.width, picture.height)).size:
            raise UsageError("that box is not on the picture")
        width = round(CLOSE_UP_HEIGHT * area.width * self.pixel_aspect / area.height)
        return _jpeg(picture, area, max(1, width), CLOSE_UP_HEIGHT)


class _Cursor:
    """One decoder, which stays open so that the next frame is quick to reach."""

    def __init__(self, source: Source, records: Sequence[Result], seeker: "_Seeker | None") -> None:
        self._source, self._records, self._seeker, self._lock = source, records, seeker, Lock()
        self._pictures: Generator[Picture, None, None] | None = None
        self._next = 0

    def picture(self, index: int) -> Picture:
        with self._lock:
            pictures, self._pictures = self._pictures, None  # An error leaves no decoder behind.
            if pictures is None or not self._is_just_ahead(index):
                pictures, self._next = self._pictures_from(index), index
            picture = next(islice(pictures, index - self._next, None))
            self._pictures, self._next = pictures, index + 1
            return picture

    def _is_just_ahead(self, index: int) -> bool:
        if index <= self._next or self._records[index].file:
            return index == self._next
        ahead_s = (self._records[index].time_s or 0) - (self._records[self._next].time_s or 0)
        return ahead_s < SEEK_PAST_S

    def _pictures_from(self, index: int) -> Generator[Picture, None, None]:
        for picture in self._seeker.pictures(index) if self._seeker else ():
            index += 1
            yield picture
        rest = with_pictures(islice(self._records, index, None), self._source)
        yield from (each.picture for each in rest)


class _Part(NamedTuple):
    """One file of a recording."""

    media: Media
    start_s: float
    origin_s: float  # A frame's time in the recording is its timestamp less this.


class _Seeker:
    """Jumps into a video, and gives up where it cannot be sure of a frame's identity.

    A run scans a whole file before it seeks, to learn the frames' numbers. Here the records
    already hold them, so that a seek needs only the file's own timestamps.
    """

    def __init__(
        self, videos: Sequence[EncodedVideo], records: Sequence[Result], every: int
    ) -> None:
        self._videos, self._records, self._every = videos, records, every

    def pictures(self, index: int) -> Iterator[Picture]:
        """The pictures of the records from `index` on, for as long as they are found."""
        with suppress(av.FFmpegError, SourceError), closing(self._frames(index)) as frames:
            for record in islice(self._records, index, None):
                wanted = (record.time_s or 0) if self._parts else record.frame
                found = next((each for each in frames if each[0] > wanted - SAME_TIME_S), None)
                if found is None or found[0] > wanted + SAME_TIME_S:
                    return
                yield picture_of(found[1])

    def _frames(self, index: int) -> Frames:
        first, interval_s = self._records[index], self._videos[0].interval_s
        if self._parts:
            time_s = first.time_s or 0
            begun = bisect_right(self._parts, time_s + SAME_TIME_S, key=lambda part: part.start_s)
            for media, start_s, origin_s in self._parts[begun - 1 :]:
                with _open_with_threads(media) as video:
                    yield from _by_time(video, origin_s, max(time_s, start_s), interval_s)
        elif len(self._videos) == 1:
            with _open_with_threads(self._videos[0].media) as video:
                yield from _by_count(video, self._keyframes, first.frame)

    @cached_property
    def _parts(self) -> list[_Part]:
        """It is empty unless the records' times follow from the timestamps.

        They do not after timestamps jump back, and then the video ends earlier than its records.
        """
        parts, start_s, alone = [], 0.0, len(self._videos) == 1
        for video in self._videos:
            if (stamp_s := _first_stamp_s(video)) is None:
                return []
            parts.append(_Part(video.media, start_s, stamp_s - start_s))
            if alone and video.format.startswith(("mov", "avi")):  # These cannot jump back.
                return parts
            start_s += _last_stamp_s(video, stamp_s) - stamp_s + video.interval_s
        end_s = self._records[-1].time_s or 0
        frames_left = (start_s - end_s) / self._videos[-1].interval_s - 1
        unstamped = 2 if self._videos[-1].format == "mpeg" else 0  # Its end may lack stamps.
        return parts if -0.5 - unstamped < frames_left < self._every - 0.5 else []

    @cached_property
    def _keyframes(self) -> list[tuple[int, int]]:
        """The number and file position of each keyframe, if every packet is one frame."""
        keyframes, number = [], -1
        with open_video(self._videos[0].media) as video:
            for number, packet in enumerate(video.packets(_ignore)):
                if packet.is_keyframe and packet.pos is not None:
                    keyframes.append((number, packet.pos))
        return keyframes if 0 <= number - self._records[-1].frame < self._every else []


def _open_with_threads(media: Media) -> OpenVideo:
    video = open_video(media)
    context = video.stream.codec_context
    context.thread_type, context.thread_count = "AUTO", min(MAX_THREADS, usable_cores())
    return video


def _first_stamp_s(source: EncodedVideo) -> float | None:
    """The timestamp of the file's time 0. It is None if its timestamps cannot be used."""
    with open_video(source.media) as video:
        reordered_avi = source.format == "avi" and video.stream.codec_context.has_b_frames
        if reordered_avi or source.format in ("h264", "hevc", "mpegvideo"):
            return None
        stamp_s = next((stamp_s for _, stamp_s in Decoding(video, _ignore).frames()), None)
    with closing(source.frames(Event())) as frames:  # The first frames may be lost, and count.
        return None if stamp_s is None else stamp_s - (next(frames).time_s or 0)


def _last_stamp_s(source: EncodedVideo, first_s: float) -> float:
    """Reads only the end of the file. The result is NaN if no timestamp is found there."""
    with open_video(source.media) as video, suppress(av.FFmpegError, ValueError):
        unit_s = float(video.stream.time_base or 1)
        if (near_end_s := first_s + source.duration_s - SEEK_PAST_S) > first_s:
            video.container.seek(round(near_end_s / unit_s), stream=video.stream)
        stamps = (p.dts if source.format == "avi" else p.pts for p in video.packets(_ignore))
        return max(each for each in stamps if each is not None) * unit_s
    return math.nan


def _by_time(video: OpenVideo, origin_s: float, start_s: float, interval_s: float) -> Frames:
    """Decodes from the last keyframe at or before `start_s`."""
    stream, unit_s = video.stream, float(video.stream.time_base or 1)
    start = round((origin_s + start_s + SAME_TIME_S) / unit_s)

    def stamped(packets: Iterable[Packet]) -> Iterator[Packet]:
        for packet in packets:
            if video.container.format.name == "avi":
                packet.pts = packet.dts
            early = packet.pts is not None and packet.pts < start - 0.1 / unit_s
            stream.codec_context.skip_frame = "NONREF" if early else "DEFAULT"
            yield packet

    for margin_s in (0, 1, 4, 16, 64):  # A container without an index may land after the keyframe.
        video.container.seek(start - round(margin_s / unit_s), stream=stream)
        packets = dropwhile(lambda each: not each.is_keyframe, stamped(video.packets(_ignore)))
        if (key := next(packets, None)) is not None and key.pts is not None and key.pts <= start:
            time_s = -math.inf
            for frame in _decode(video, chain([key], packets)):  # MPEG-2 may stamp only keyframes.
                time_s = time_s + interval_s if frame.pts is None else frame.pts * unit_s - origin_s
                yield time_s, frame
            return


def _by_count(video: OpenVideo, keyframes: Sequence[tuple[int, int]], start: int) -> Frames:
    """Decodes from a keyframe before frame `start`, in a file whose timestamps are of no use."""
    key = bisect_right(keyframes, start - REORDER_DEPTH, key=lambda each: each[0]) - 1
    if key < 1:
        return
    number, position = keyframes[key]
    video.container.seek(keyframes[key - 1][1], unsupported_byte_offset=True)

    def numbered() -> Iterator[Packet]:
        packets = dropwhile(lambda each: (each.pos or 0) < position, video.packets(_ignore))
        for count, packet in enumerate(packets, number):
            if count == number and not (packet.pos == position and packet.is_keyframe):
                return
            packet.pts = count
            yield packet

    frames = dropwhile(lambda each: each.pts != number, _decode(video, numbered()))
    ahead = list(islice(frames, REORDER_DEPTH + 2))
    if len(ahead) > 1:  # Packets that follow the keyframe may be shown before it.
        shown_at = min(each.pts or 0 for each in ahead[1:]) - 1
        yield from enumerate(chain(ahead, frames), shown_at)


def _decode(video: OpenVideo, packets: Iterable[Packet]) -> Iterator[av.VideoFrame]:
    for packet in chain(packets, [None]):
        with suppress(av.FFmpegError):  # The run has reported any damage.
            yield from video.stream.codec_context.decode(packet)


def _ignore(fault: str) -> None:
    pass


def _jpeg(picture: Picture, area: Rect, width: int, height: int) -> bytes:
    pixels = on_host(picture.crop_and_resize(area, width, height))
    options = [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
    return cv2.imencode(".jpg", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR), options)[1].tobytes()
