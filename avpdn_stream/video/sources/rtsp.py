"""A live RTSP feed.

One thread only receives, so that every packet's age is known and none waits unseen in a socket. The
other decodes, and skips to a keyframe if it falls behind.
"""

import logging
import math
import ssl
import time
from collections.abc import Generator
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

import av
import av.logging

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.records import Result
from avpdn_stream.core.urls import RtspUrl
from avpdn_stream.settings import EVERYTHING, Selection, Settings
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.decode.numbering import Clock
from avpdn_stream.video.pictures.av_frame import picture_of
from avpdn_stream.video.sources.base import Place, Source

RETRY_S = 0.5
CONNECT_TIMEOUT_S, READ_TIMEOUT_S = 3.0, 1.5
# A late decoder skips to a keyframe that has arrived. One that is too late waits for the next.
LATE_S, TOO_LATE_S = 0.25, 2.0
MAX_JUMP_S = 3.0  # A timestamp that runs further ahead of the clock is not believed.
MAX_NVDEC_FAILURES = 50  # They must come in a row.
_JOIN_CLEANLY = ("h264", "hevc")  # Other decoders make up pictures until the first keyframe.
_SILENCE = "no answer from the camera"
_OTHER_HOST = "the camera's certificate is for another host name; use that name in the URL"
_REFUSED = (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError)

type Log = list[tuple[int, str, str]]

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

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        return cls(place, name, settings) if isinstance(place, RtspUrl) else None

    def __init__(self, url: RtspUrl, name: str, settings: Settings) -> None:
        super().__init__(url.shown, "pyav")
        self.url, self.name = url, name
        self._options = {"rtsp_transport": settings.rtsp_transport, "allowed_media_types": "video"}
        self._certified_name = None
        if settings.ca_file:
            self._options["ca_file"] = str(certificate := Path(settings.ca_file).expanduser())
            self._certified_name = _name_in(certificate)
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
                with av.logging.Capture() as complaints:
                    trouble = self._receive(mail, done, complaints)
            except (av.FFmpegError, OSError) as error:
                distrust = _certificate_trouble(complaints)
                if distrust == _OTHER_HOST and self._certified_name:
                    # A camera's own certificate rarely names its address, but it is still the one.
                    self._options["verifyhost"], self._certified_name = self._certified_name, None
                    continue
                trouble = distrust or describe_error(error)
                if (distrust or isinstance(error, _REFUSED)) and not self._ever_connected:
                    self.trouble = trouble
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

    def _receive(
        self, mail: SimpleQueue[Connected | Received | Exception], done: Event, complaints: Log
    ) -> str:
        """Passes on one connection's packets, and says why it ended."""
        options = {
            **self._options,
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
                complaints.clear()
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


def _name_in(certificate: Path) -> str | None:
    """The host name that a self-signed certificate is made out to."""
    try:
        listed: list[Any] = ssl.create_default_context(cafile=certificate).get_ca_certs()
    except OSError as error:
        cause = "is not a certificate in PEM format" if certificate.exists() else error.strerror
        raise UsageError(f"{certificate}: {cause}") from None
    if len(listed) != 1:
        return None
    names = (*listed[0].get("subjectAltName", ()), *(part[0] for part in listed[0]["subject"]))
    return next((name for kind, name in names if kind in ("DNS", "IP Address", "commonName")), None)


def _certificate_trouble(complaints: Log) -> str | None:
    """FFmpeg's own error is only "Input/output error"."""
    text = " ".join(message for _, name, message in complaints if name == "tls").lower()
    if "does not match hostname" in text:
        return _OTHER_HOST
    if "certificate" in text:
        return "the camera's certificate is not trusted; give it with --ca-file"
    return None


def describe_error(error: av.FFmpegError | OSError) -> str:
    """Why a connection failed, in words that hold nothing of the URL."""
    if isinstance(error, _REFUSED):
        return "the server refused the user name or password"
    if isinstance(error, av.error.HTTPNotFoundError):
        return "the stream's path was not found (404)"
    if isinstance(error, av.error.HTTPBadRequestError):
        return "the server rejected the stream's path (400)"
    if isinstance(error, ConnectionRefusedError):
        return "nothing is listening at this address"
    if isinstance(error, av.error.ExitError | TimeoutError):
        return _SILENCE
    if isinstance(error, av.error.ProtocolNotFoundError) or "not supported" in str(error.strerror):
        return "the server refused this transport; try the other --rtsp-transport (tcp or udp)"
    return str(error.strerror)
