"""A live RTSP feed.

One thread only receives, so that every packet's age is known and none waits unseen in a socket. The
other decodes, and skips to a keyframe if it falls behind.
"""

import logging
import math
import time
from collections.abc import Generator
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import NamedTuple

import av

from avpdn_stream.core.errors import SourceError
from avpdn_stream.core.records import Result
from avpdn_stream.core.urls import RtspUrl
from avpdn_stream.settings import EVERYTHING, Selection
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.decode.numbering import Clock
from avpdn_stream.video.pictures.av_frame import picture_of
from avpdn_stream.video.sources.base import Source

RETRY_S = 0.5
CONNECT_TIMEOUT_S, READ_TIMEOUT_S = 3.0, 1.5
# Behind by the first, it skips to a keyframe that has arrived; by the second, it waits for one.
LATE_S, TOO_LATE_S = 0.25, 2.0
MAX_JUMP_S = 3.0  # of a timestamp ahead of the clock, before the camera's time is distrusted
MAX_NVDEC_FAILURES = 50  # in a row
_JOIN_CLEANLY = ("h264", "hevc")  # other decoders make up pictures until the first keyframe
_SILENCE = "no answer"
_REFUSED = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)

log = logging.getLogger(__name__)


class Connected(NamedTuple):
    codec: str
    extradata: bytes | None
    unit_s: float
    nvdec_obstacle: str | None


class Received(NamedTuple):
    packet: ffmpeg.Packet
    arrived: float


class RtspFeed(Source):
    live = True

    def __init__(self, url: RtspUrl, name: str, transport: str) -> None:
        super().__init__(url.shown, "pyav")
        self.url, self.name, self.transport = url, name, transport
        self._ever_connected = False
        self._keyframe_arrived = 0.0

    def frames(self, stop: Event, wanted: Selection = EVERYTHING) -> Generator[Result, None, None]:
        ffmpeg.listen_to_errors()
        mail: SimpleQueue[Connected | Received | Exception] = SimpleQueue()
        done = Event()
        receiver = Thread(
            target=self._keep_receiving, args=(mail, done), name="avpdn-receive", daemon=True
        )
        receiver.start()
        try:
            yield from self._decode(mail, stop)
        finally:
            done.set()
            receiver.join()

    def _decode(
        self, mail: SimpleQueue[Connected | Received | Exception], stop: Event
    ) -> Generator[Result, None, None]:
        clock, index, last_arrived, last_stamp_s = Clock(self.interval_s), 0, 0.0, None
        started = behind = False
        while not stop.is_set():
            try:
                item = mail.get(timeout=0.1)
            except Empty:
                continue
            if isinstance(item, Exception):
                raise item
            if isinstance(item, Connected):
                stream, decoder, failures = item, self._make_decoder(item), 0
                started, behind = False, stream.codec not in _JOIN_CLEANLY
                continue
            packet, arrived = item
            late = self._is_late(arrived)
            if late and not behind:
                decoder.flush_buffers()
            behind = late or (behind and not packet.is_keyframe)
            if behind:
                self.skipped, index = self.skipped + started, index + started
                continue
            try:
                frames, failures = decoder.decode(packet), 0
            except av.FFmpegError:
                self.errors += started  # joining between keyframes is no error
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
        decoder.thread_type = "SLICE"  # each frame thread would add a frame of delay
        return decoder

    def _announce(self, frame: av.VideoFrame, decoder: av.VideoCodecContext) -> None:
        self.pixel_aspect = float(decoder.sample_aspect_ratio or 1)
        log.info("feed %s: receiving %dx%d %s", self.name, frame.width, frame.height, decoder.name)

    def _keep_receiving(
        self, mail: SimpleQueue[Connected | Received | Exception], done: Event
    ) -> None:
        # FFmpeg's errors hold the password, so none is passed on, logged or chained.
        while not done.is_set():
            try:
                trouble = self._receive(mail, done)
            except (av.FFmpegError, OSError) as error:
                trouble = describe_error(error)
                if isinstance(error, _REFUSED) and not self._ever_connected:
                    mail.put(SourceError(f"feed {self.name}: {self.label}: {trouble}"))
                    return
            except Exception as error:
                mail.put(RuntimeError(f"receiving {self.label} raised {type(error).__name__}"))
                return
            if trouble != self.trouble and not done.is_set():
                log.warning(
                    "feed %s: no signal from %s: %s; retrying", self.name, self.label, trouble
                )
            self.trouble = trouble
            done.wait(RETRY_S)

    def _receive(self, mail: SimpleQueue[Connected | Received | Exception], done: Event) -> str:
        """Passes on one connection's packets, and says why it ended."""
        options = {
            "rtsp_transport": self.transport,
            "allowed_media_types": "video",
            "probesize": "32",
            "analyzeduration": "0",
            **ffmpeg.DECODER_OPTIONS,
        }
        timeout = CONNECT_TIMEOUT_S, READ_TIMEOUT_S
        with av.open(self.url.secret, options=options, timeout=timeout) as container:
            stream = next(iter(container.streams.video), None)
            if stream is None or stream.codec_context is None or not stream.time_base:
                return "it offers no video that FFmpeg can decode"
            self.reconnects += self._ever_connected
            self._ever_connected, codec = True, stream.codec_context
            obstacle = ffmpeg.nvdec_obstacle(codec)
            mail.put(Connected(codec.name, codec.extradata, float(stream.time_base), obstacle))
            arrived = math.inf
            for packet in container.demux(stream):
                before, arrived = arrived, time.monotonic()
                # On a timeout FFmpeg first hands over the frame that it held back, by now stale.
                if done.is_set() or arrived - before >= READ_TIMEOUT_S:
                    return _SILENCE
                if packet.size:
                    self.trouble = None
                    if packet.is_keyframe:
                        self._keyframe_arrived = arrived
                    mail.put(Received(packet, arrived))
        return "the stream ended"


def _nvdec_trouble(frames: list[av.VideoFrame], failures: int) -> str | None:
    if failures > MAX_NVDEC_FAILURES:
        return "it fails on every packet"
    return ffmpeg.surface_obstacle(frames[0]) if frames else None


def describe_error(error: av.FFmpegError | OSError) -> str:
    """Why a connection failed, in words that hold nothing of the URL."""
    if isinstance(error, _REFUSED):
        return "the server refused the user name or password"
    if isinstance(error, av.error.HTTPNotFoundError):
        return "not found (404)"
    if isinstance(error, av.error.ExitError | TimeoutError):
        return _SILENCE
    if isinstance(error, av.error.ProtocolNotFoundError) or "not supported" in str(error.strerror):
        return "the server refused this transport; try the other --rtsp-transport (tcp or udp)"
    return str(error.strerror)
