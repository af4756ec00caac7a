"""A capture card or camera, through Video4Linux2."""

import errno
import itertools
import os
import re
import stat
import struct
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.container import InputContainer

from avpdn_stream.settings import Settings
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.pictures.still import natural_key
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.live import LiveFeed, Log, NoSignalError, Trouble

DEVICES = Path("/dev")
# FFmpeg's name for each of V4L2's pixel formats, from the most to the least preferred.
PIXEL_FORMATS = {
    b"YU12": "yuv420p",
    b"NV12": "nv12",
    b"YUYV": "yuyv422",
    b"UYVY": "uyvy422",
    b"RGB3": "rgb24",
    b"BGR3": "bgr24",
    b"MJPG": "mjpeg",
    b"JPEG": "mjpeg",
    b"H264": "h264",
}
FLUENT_RATE, AMPLE_RATE, AMPLE_PIXELS = 23.9, 30.1, 1920 * 1200

# Each request of videodev2.h, with the layout of its structure.
_QUERY_CAPABILITIES = 0x80685600, "16x32s36xII12x"
_LIST_FORMATS = 0xC0405602, "II36x4s16x"
_LIST_SIZES = 0xC02C564A, "I4sIII24x"
_LIST_INTERVALS = 0xC034564B, "I4sIIIII24x"
_CAPTURE = _DISCRETE = 1
_V4L2_MAJOR = 81


class Mode(NamedTuple):
    pixel_format: str
    width: int
    height: int
    rate: float

    def __str__(self) -> str:
        return f"{self.width}x{self.height} at {self.rate:.4g} frames/s in {self.pixel_format}"


class Card(NamedTuple):
    path: Path
    name: str
    modes: list[Mode]  # It is empty if the card simply follows its input signal.

    def __str__(self) -> str:
        return f"{self.path}: {self.name}" + "".join(f", {m}" for m in ranked(self.modes)[:1])


def list_capture_cards() -> list[Card]:
    """Every device that captures video. One that cannot be opened has the cause as its name."""
    cards = []
    for path in sorted(DEVICES.glob("video[0-9]*"), key=lambda path: natural_key(path.name)):
        try:
            cards.append(query(path))
        except OSError as error:
            cards.append(Card(path, _trouble_of(error).cause, []))
    return [card for card in cards if card]


def query(path: Path) -> Card | None:
    """Returns None for a device that captures no video, such as a card's node for metadata."""
    descriptor = os.open(path, os.O_RDWR | os.O_NONBLOCK)
    try:
        name, _, capabilities = _ask(descriptor, _QUERY_CAPABILITIES, b"", 0, 0)
        if not capabilities & _CAPTURE:
            return None
        modes = [
            Mode(PIXEL_FORMATS[code], width, height, frames / seconds)
            for *_, code in _listed(descriptor, _LIST_FORMATS, _CAPTURE, b"")
            if code in PIXEL_FORMATS
            for *_, sizes, width, height in _listed(descriptor, _LIST_SIZES, code, 0, 0, 0)
            if sizes == _DISCRETE
            for *_, seconds, frames in _listed(
                descriptor, _LIST_INTERVALS, code, width, height, 0, 0, 0
            )
            if seconds
        ]
        return Card(path, name.rstrip(b"\0").decode(errors="replace"), modes)
    finally:
        os.close(descriptor)


def _ask(descriptor: int, request: tuple[int, str], *fields: object) -> tuple[Any, ...]:
    import fcntl

    number, layout = request
    return struct.unpack(layout, fcntl.ioctl(descriptor, number, struct.pack(layout, *fields)))


def _listed(
    descriptor: int, request: tuple[int, str], *fields: object
) -> Iterator[tuple[Any, ...]]:
    with suppress(OSError):  # The list ends with an error.
        for index in itertools.count():
            yield _ask(descriptor, request, index, *fields)


def ranked(modes: Sequence[Mode]) -> list[Mode]:
    """First comes the largest fluent picture up to full HD, near 30 frames/s and uncompressed."""

    def merit(mode: Mode) -> tuple[float, ...]:
        pixels, preference = mode.width * mode.height, [*PIXEL_FORMATS.values()]
        return (
            mode.rate >= FLUENT_RATE,
            pixels if pixels <= AMPLE_PIXELS else -pixels,
            mode.rate if mode.rate <= AMPLE_RATE else -mode.rate,
            -preference.index(mode.pixel_format),
        )

    return sorted(modes, key=merit, reverse=True)


def _trouble_of(error: OSError | av.FFmpegError) -> Trouble:
    if isinstance(error, PermissionError):
        return Trouble("no permission to use the capture card; join the group video", lasting=True)
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO):
        return Trouble("the capture card is not plugged in")
    if error.errno == errno.EBUSY:
        return Trouble("another program is using the capture card")
    return Trouble(f"the capture card failed: {error.strerror}")


class CaptureCard(LiveFeed):
    """Unplugging it is an outage. Its mode is chosen again each time that it comes back."""

    silence = "no picture from the capture card"
    software_only = True

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if not isinstance(place, Path):
            return None
        is_card = bool(re.fullmatch(r"video\d+|v4l/.+", os.path.relpath(place, DEVICES)))
        with suppress(OSError):  # A rule of udev may have given it any name.
            status = place.stat()
            is_card |= stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == _V4L2_MAJOR
        return cls(place, name, settings) if is_card else None

    def __init__(self, device: Path, name: str, settings: Settings) -> None:
        super().__init__(str(device), name)
        self._device, self._settings = device, settings

    def connect(self) -> AbstractContextManager[InputContainer]:
        if (card := query(self._device)) is None:
            raise NoSignalError(Trouble("this device captures no video; see doctor", lasting=True))
        return av.open(str(self._device), "r", "v4l2", self._options_for(card))

    def _options_for(self, card: Card) -> dict[str, str]:
        size, rate = self._settings.capture_size, self._settings.capture_rate
        pixel_format = self._settings.capture_format
        fitting = [
            mode
            for mode in ranked(card.modes)
            if size in ("auto", f"{mode.width}x{mode.height}")
            and pixel_format in ("auto", mode.pixel_format)
            and (rate is None or abs(mode.rate - rate) < 0.1)
        ]
        if card.modes and not fitting:
            offered = "; ".join(map(str, ranked(card.modes)[:4]))
            raise NoSignalError(
                Trouble(f"the card has no such mode; it has {offered}", lasting=True)
            )
        if fitting:
            pixel_format, width, height, rate = fitting[0]
            size = f"{width}x{height}"
        wanted = {"video_size": size, "framerate": rate, "input_format": pixel_format}
        options = {key: str(value) for key, value in wanted.items() if value not in (None, "auto")}
        return options | {"probesize": "32", "fpsprobesize": "0"} | ffmpeg.DECODER_OPTIONS

    def keep(self, packet: ffmpeg.Packet) -> ffmpeg.Packet:
        """The packet's memory is the driver's, and is gone once the card is closed."""
        copy: ffmpeg.Packet = av.Packet(packet.size)
        copy.update(packet)
        copy.pts, copy.dts, copy.is_keyframe = packet.pts, packet.dts, packet.is_keyframe
        return copy

    def explain(self, error: av.FFmpegError | OSError, complaints: Log) -> Trouble:
        return _trouble_of(error)
