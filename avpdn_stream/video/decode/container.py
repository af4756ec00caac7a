"""Opens a video file and reads its packets, noticing damage that FFmpeg passes over in silence."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import av.logging
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from avpdn_stream.core.boxes import check_frame_size
from avpdn_stream.core.errors import SourceError
from avpdn_stream.video.decode.ffmpeg import (
    DECODER_OPTIONS,
    SELF_CONTAINED,
    Packet,
    listen_to_errors,
)
from avpdn_stream.video.decode.loss import watch_for_loss
from avpdn_stream.video.decode.streams import CHUNK, Media, Reader

_TEXT_AS_VIDEO = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg draws these as ANSI art.
_MAX_FAILURES = 100  # After this many in a row, the rest of a file counts as unreadable.


@dataclass(frozen=True)
class OpenVideo:
    media: Media
    container: InputContainer
    stream: av.VideoStream
    early_faults: list[str]  # FFmpeg met these as it read ahead to open the file.

    def __enter__(self) -> "OpenVideo":
        return self

    def __exit__(self, *error: object) -> None:
        self.container.close()

    def packets(self, damaged: Callable[[str], None]) -> Iterator[Packet]:
        """Every packet that has data. `damaged` is told of each fault, and reading goes on."""
        container, stream = self.container, self.stream
        packets, failures, watch = container.demux(stream), 0, watch_for_loss(self.media, stream)
        for fault in self.early_faults:
            damaged(fault)
        while failures < _MAX_FAILURES:
            with av.logging.Capture() as log:
                try:
                    packet, failures = next(packets, None), 0
                except (av.FFmpegError, OSError) as error:
                    damaged(error.strerror or "read error")
                    packets, failures = container.demux(stream), failures + 1
                    continue
                except IndexError:  # PyAV raises it at the end, if a stream appeared late.
                    packet = None
            for fault in _faults(log, container):
                damaged(fault)
            if packet is None:
                break
            if watch.lost_before(packet):
                damaged("data is missing")
            if packet.size:
                yield packet
        if watch.is_cut_short():
            damaged("the file is cut short")


def _faults(log: list[tuple[int, str, str]], container: InputContainer) -> list[str]:
    own = (entry for entry in log if entry[1] == container.format.name)
    return [message.strip() for level, _, message in own if level <= av.logging.ERROR]


def open_video(path: Media, hwaccel: HWAccel | None = None) -> OpenVideo:
    listen_to_errors()
    options = {"protocol_whitelist": "file", "pattern_type": "none", **DECODER_OPTIONS}
    options["format_whitelist"] = SELF_CONTAINED
    file = path if isinstance(path, Path) else Reader(path, seekable=path.seekable)
    with av.logging.Capture() as log:
        try:
            container = av.open(file, "r", options=options, buffer_size=CHUNK, hwaccel=hwaccel)
        except (av.FFmpegError, OSError) as error:
            if any("moov atom not found" in message for *_, message in log) and _is_mp4(path):
                cause = "this MP4 has no index (moov atom), as when a recording was not finished"
            elif any("not on whitelist" in message for *_, message in log):
                cause = "is a playlist or a script that names other files, not a video"
            else:
                cause = str(error.strerror) if isinstance(error, OSError) else "not a video file"
            raise SourceError(f"{path}: {cause}") from error
    try:
        stream = _main_stream(container, path)
        for *_, message in log:
            if "exceeds specified max pixel count" in message:  # "Picture size WxH exceeds..."
                width, height = message.split()[2].split("x")
                check_frame_size(int(width), int(height), str(path))
        check_frame_size(*_size(stream), str(path))
    except SourceError:
        container.close()
        raise
    stream.codec_context.options = dict(DECODER_OPTIONS)
    # Other demuxers also complain here of tags, which is no damage to the video.
    early_faults = _faults(log, container) if container.format.name.startswith("matroska") else []
    return OpenVideo(path, container, stream, early_faults)


def _is_mp4(path: Media) -> bool:
    with path.open("rb") as file:
        return file.read(8).endswith(b"ftyp")


def _main_stream(container: InputContainer, path: Media) -> av.VideoStream:
    if container.format.name in _TEXT_AS_VIDEO:
        raise SourceError(f"{path}: not a video file")
    cover_art = av.stream.Disposition.attached_pic
    streams = [stream for stream in container.streams.video if not stream.disposition & cover_art]
    if not streams:
        raise SourceError(f"{path}: has no video" + ", only audio" * bool(container.streams.audio))
    decodable = [stream for stream in streams if stream.codec_context is not None]
    if not decodable:
        raise SourceError(f"{path}: its video is in a codec that FFmpeg cannot decode")
    return max(decodable, key=lambda stream: math.prod(_size(stream)))


def _size(stream: av.VideoStream) -> tuple[int, int]:
    return stream.codec_context.width, stream.codec_context.height
