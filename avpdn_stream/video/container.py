"""Opens a video file and reads its packets, noticing damage that FFmpeg passes over in silence."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import av
import av.logging
from av.codec.hwaccel import HWAccel
from av.container import InputContainer

from avpdn_stream.errors import SourceError
from avpdn_stream.video.ffmpeg import ANY_TAGS, DECODER_OPTIONS, Packet, listen_to_errors
from avpdn_stream.video.geometry import check_frame_size
from avpdn_stream.video.transport_stream import CELL_SIZES, Continuity

_TEXT_AS_VIDEO = ("tty", "bin", "xbin", "adf", "idf")  # FFmpeg draws these text formats as ANSI art
_MAX_FAILURES = 100  # in a row, before the rest of a file counts as unreadable


def open_video(path: Path, hwaccel: HWAccel | None = None) -> tuple[InputContainer, av.VideoStream]:
    listen_to_errors()
    # The prefix keeps a colon in the name from being a protocol; the list keeps playlists local.
    options = {"protocol_whitelist": "file", "pattern_type": "none", **DECODER_OPTIONS}
    with av.logging.Capture() as log:
        try:
            container = av.open(f"file:{path}", options=options, hwaccel=hwaccel, **ANY_TAGS)
        except (av.FFmpegError, OSError) as error:
            if any("moov atom not found" in message for *_, message in log) and _is_mp4(path):
                cause = "this MP4 has no index (moov atom), as when a recording was not finished"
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
    return container, stream


def _is_mp4(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(8).endswith(b"ftyp")


def _main_stream(container: InputContainer, path: Path) -> av.VideoStream:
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


def read_packets(
    container: InputContainer, stream: av.VideoStream, damaged: Callable[[str], None]
) -> Iterator[Packet]:
    """Every packet that has data. `damaged` is told of each fault, and reading goes on."""
    packets, failures, continuity = container.demux(stream), 0, None
    if container.format.name == "mpegts":
        continuity = Continuity(Path(container.name.removeprefix("file:")), stream.id)
    while failures < _MAX_FAILURES:
        with av.logging.Capture() as log:
            try:
                packet, failures = next(packets, None), 0
            except (av.FFmpegError, OSError) as error:
                damaged(error.strerror or "read error")
                packets, failures = container.demux(stream), failures + 1
                continue
            except IndexError:  # PyAV, at the end of a file in which a stream appeared late
                packet = None
        for level, name, message in log:
            if name == container.format.name and level <= av.logging.ERROR:
                damaged(message.strip())
        if packet is None:
            break
        if continuity.lost_before(packet) if continuity else packet.is_corrupt:
            damaged("data is missing")
        if packet.size:
            yield packet
    if _is_cut_short(container, stream):
        damaged("the file is cut short")


def _is_cut_short(container: InputContainer, stream: av.VideoStream) -> bool:
    kind, index, length = container.format.name, stream.index_entries, container.size or 0
    if kind.startswith("mov") and len(index):
        return index[-1].pos + index[-1].size > length
    if kind == "avi":  # FFmpeg scales the header's duration down to the bytes that it finds
        return stream.duration is not None and stream.duration < stream.frames
    if kind == "mpegts":
        return all(length % size for size in CELL_SIZES)
    return False
