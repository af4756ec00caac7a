"""What every live feed does: it connects, decodes without building up delay, and reconnects.

One thread only receives, so that every packet's age is known and none waits unseen in a socket. The
other decodes, and skips to a keyframe if it falls behind.
"""

import logging
import math
import time
from abc import abstractmethod
from collections.abc import Generator
from contextlib import AbstractContextManager, closing
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

import av
import av.logging
from av.container import InputContainer

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.records import Result
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.decode.numbering import Clock
from avpdn_stream.video.pictures.av_frame import picture_of
from avpdn_stream.video.sources.base import Source

RETRY_S = 0.5
CONNECT_TIMEOUT_S, READ_TIMEOUT_S = 3.0, 1.5
# A late decoder skips to a keyframe that has arrived. One that is too late waits for the next.
LATE_S, TOO_LATE_S = 0.25, 2.0
MAX_JUMP_S = 3.0  # A timestamp that runs further ahead of the clock is not believed.
MAX_NVDEC_FAILURES = 50  # They must come in a row.
_JOIN_CLEANLY = ("h264", "hevc")  # Other decoders make up pictures until the first keyframe.
SILENCE = "no answer from the camera"
_REFUSED = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)

type Log = list[tuple[int, str, str]]

log = logging.getLogger(__name__)


class Trouble(NamedTuple):
    cause: str  # With none, the feed is tried again at once.
    lasting: bool = False  # Waiting will not help, so it ends a feed that has never connected.


class NoSignalError(Exception):
    def __init__(self, trouble: Trouble) -> None:
        self.trouble = trouble


class Connected(NamedTuple):
    codec: str
    extradata: bytes | None
    unit_s: float
    nvdec_obstacle: str | None
    raw_layout: tuple[int, int, str]  # Uncompressed frames do not state their own.


class Received(NamedTuple):
    packet: ffmpeg.Packet
    arrived: float


type Mail = SimpleQueue[Connected | Received | Exception | None]  # None ends a finite feed.


class LiveFeed(Source):
    live = True
    read_timeout_s = READ_TIMEOUT_S
    silence = SILENCE
    paced = False  # Its packets come in bursts, and are held back until their own times.
    finite = False  # The end of its stream is no outage.

    def __init__(self, label: str, name: str) -> None:
        super().__init__(label, "pyav")
        self.name = name
        self._ever_connected = False
        self._keyframe_arrived = 0.0

    @abstractmethod
    def connect(self) -> AbstractContextManager[InputContainer]:
        """Opens one connection, in the thread that receives."""

    def explain(self, error: av.FFmpegError | OSError, complaints: Log) -> Trouble:
        """Why a connection failed. `complaints` is FFmpeg's log, which may quote a password."""
        return Trouble(describe_error(error), lasting=isinstance(error, _REFUSED))

    def keep(self, packet: ffmpeg.Packet) -> ffmpeg.Packet:
        """The packet in a form that outlives its connection."""
        return packet

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        ffmpeg.listen_to_errors()
        mail: Mail = SimpleQueue()
        done = Event()
        receiver = Thread(
            target=self._keep_receiving, args=(mail, done), name="avpdn-receive", daemon=True
        )
        receiver.start()
        try:
            yield from self._decode(mail, stop)
        finally:
            done.set()
            receiver.join(CONNECT_TIMEOUT_S + RETRY_S)  # A driver may keep it waiting for ever.

    def _decode(self, mail: Mail, stop: Event) -> Generator[Result, None, None]:
        clock, index, last_arrived, last_stamp_s = Clock(self.interval_s), 0, 0.0, None
        started = behind = ended = False
        heard = time.monotonic()
        while not (stop.is_set() or ended):
            try:
                item = mail.get(timeout=0.1)
            except Empty:
                if time.monotonic() - heard > self.read_timeout_s + CONNECT_TIMEOUT_S:
                    self._note_trouble(self.trouble or self.silence)
                continue
            heard = time.monotonic()
            if isinstance(item, Exception):
                raise item
            if isinstance(item, Connected):
                stream, decoder, failures = item, self._make_decoder(item), 0
                started, behind = False, stream.codec not in _JOIN_CLEANLY
                continue
            packet, arrived = item or (None, heard)  # None brings out the decoder's last frames.
            late, ended = self._is_late(arrived), item is None
            if late and not behind:
                decoder.flush_buffers()
            behind = packet is not None and (late or (behind and not packet.is_keyframe))
            if behind:
                self.skipped, index = self.skipped + started, index + started
                continue
            try:
                frames, failures = decoder.decode(packet), 0
            except av.FFmpegError:
                self.errors += started  # Joining between keyframes is no error.
                frames, failures, index = [], failures + 1, index + started
            if self.gpu and (obstacle := _nvdec_trouble(frames, failures)):
                self.leave_nvdec(obstacle)
                decoder, behind = self._make_decoder(stream), True
                continue
            for frame in frames:
                stamp_s = None if frame.pts is None else frame.pts * stream.unit_s
                ahead_s = (stamp_s or 0) - (last_stamp_s or 0) - (arrived - last_arrived)
                if not started or (None not in (stamp_s, last_stamp_s) and ahead_s > MAX_JUMP_S):
                    clock.restart(arrived - last_arrived)
                if not started:
                    self._announce(frame, decoder)
                started, last_arrived, last_stamp_s = True, arrived, stamp_s
                self.errors += frame.is_corrupt
                yield Result.of(picture_of(frame), index, clock.tick(stamp_s), arrived=arrived)
                index += 1

    def _is_late(self, arrived: float) -> bool:
        age_s = time.monotonic() - arrived
        return age_s > (LATE_S if self._keyframe_arrived > arrived else TOO_LATE_S)

    def _make_decoder(self, stream: Connected) -> av.VideoCodecContext:
        decoder = None
        if self.gpu and stream.nvdec_obstacle:
            self.leave_nvdec(stream.nvdec_obstacle)
        if self.gpu:
            try:
                decoder = av.CodecContext.create(stream.codec, "r", ffmpeg.nvdec(self.gpu))
            except (av.FFmpegError, RuntimeError) as error:
                self.leave_nvdec(str(error))
        decoder = decoder or av.CodecContext.create(stream.codec, "r")
        assert isinstance(decoder, av.VideoCodecContext)
        decoder.extradata, decoder.options = stream.extradata, dict(ffmpeg.DECODER_OPTIONS)
        if stream.codec == "rawvideo":
            decoder.width, decoder.height, decoder.pix_fmt = stream.raw_layout
        decoder.thread_type = "SLICE"  # Each frame thread would add a frame of delay.
        return decoder

    def _announce(self, frame: av.VideoFrame, decoder: av.VideoCodecContext) -> None:
        self.pixel_aspect = float(decoder.sample_aspect_ratio or 1)
        log.info("feed %s: receiving %dx%d %s", self.name, frame.width, frame.height, decoder.name)

    def _keep_receiving(self, mail: Mail, done: Event) -> None:
        # FFmpeg's errors hold the password, so none is passed on, logged or chained.
        while not done.is_set():
            try:
                with av.logging.Capture() as complaints, self.connect() as container:
                    self._receive(container, mail, done, complaints)
                mail.put(None)
                return
            except NoSignalError as error:
                trouble = error.trouble
            except (av.FFmpegError, OSError) as error:
                trouble = self.explain(error, complaints)
            except Exception as error:
                mail.put(RuntimeError(f"receiving {self.label} raised {type(error).__name__}"))
                return
            if trouble.lasting and not self._ever_connected:
                self.trouble = trouble.cause
                mail.put(SourceError(f"feed {self.name}: {self.label}: {trouble.cause}"))
                return
            if trouble.cause and not done.is_set():
                self._note_trouble(trouble.cause)
                done.wait(RETRY_S)

    def _note_trouble(self, cause: str) -> None:
        if cause != self.trouble:
            log.warning("feed %s: no signal from %s: %s; retrying", self.name, self.label, cause)
        self.trouble = cause

    def _receive(self, container: InputContainer, mail: Mail, done: Event, complaints: Log) -> None:
        """Passes on one connection's packets. It returns only at the end of a finite stream."""
        streams = [each for each in container.streams.video if each.codec_context is not None]
        stream = max(streams, key=lambda each: each.codec_context.width, default=None)
        if stream is None or not stream.time_base:
            raise NoSignalError(Trouble("it offers no video that FFmpeg can decode"))
        self.reconnects += self._ever_connected
        self._ever_connected, codec, unit_s = True, stream.codec_context, float(stream.time_base)
        layout = codec.width, codec.height, codec.pix_fmt or ""
        mail.put(
            Connected(codec.name, codec.extradata, unit_s, ffmpeg.nvdec_obstacle(codec), layout)
        )
        arrived, offset_s = math.inf, -math.inf
        with closing(container.demux(stream)) as packets:  # type: ignore[type-var]
            for packet in map(self.keep, filter(lambda each: each.size, packets)):
                complaints.clear()
                # On a timeout FFmpeg first hands over the frame that it held back, by now stale.
                if done.is_set() or time.monotonic() - arrived >= self.read_timeout_s:
                    raise NoSignalError(Trouble(self.silence))
                if self.paced:
                    stamp_s = self.interval_s if packet.dts is None else packet.dts * unit_s
                    wait_s = stamp_s + offset_s - time.monotonic()
                    if packet.dts is None or not -LATE_S < wait_s < MAX_JUMP_S:
                        wait_s = self.interval_s * (packet.dts is None)
                        offset_s = time.monotonic() - stamp_s
                    done.wait(wait_s)
                arrived, self.trouble = time.monotonic(), None
                if packet.is_keyframe:
                    self._keyframe_arrived = arrived
                mail.put(Received(packet, arrived))
        if not self.finite:
            silent = time.monotonic() - arrived >= self.read_timeout_s
            raise NoSignalError(Trouble(self.silence if silent else "the stream ended"))


def _nvdec_trouble(frames: list[av.VideoFrame], failures: int) -> str | None:
    if failures > MAX_NVDEC_FAILURES:
        return "it fails on every packet"
    return ffmpeg.surface_obstacle(frames[0]) if frames else None


def describe_error(error: av.FFmpegError | OSError) -> str:
    """Why a connection failed, in words that hold nothing of the URL."""
    if isinstance(error, _REFUSED):
        return "the server refused the user name or password"
    if isinstance(error, av.error.HTTPNotFoundError):
        return "the stream's path was not found (404)"
    if isinstance(error, av.error.HTTPBadRequestError):
        return "the server rejected the stream's path (400)"
    if isinstance(error, av.error.InvalidDataError):
        return "what it sends is no video that may be read"
    if isinstance(error, ConnectionRefusedError):
        return "nothing is listening at this address"
    if isinstance(error, av.error.ExitError | TimeoutError):
        return SILENCE
    if isinstance(error, av.error.ProtocolNotFoundError) or "not supported" in str(error.strerror):
        return "the server refused this transport; try the other --rtsp-transport (tcp or udp)"
    return str(error.strerror)
