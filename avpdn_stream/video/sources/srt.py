"""A live SRT feed. PyAV's FFmpeg is built without SRT, so libsrt brings it the bytes."""

import ctypes
import ctypes.util
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from urllib.parse import unquote, urlsplit

import av
from av.container import InputContainer

from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.urls import StreamUrl
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.live import CONNECT_TIMEOUT_S, SILENCE, NoSignalError, Trouble
from avpdn_stream.video.sources.network import NetworkFeed

# These numbers are from srt.h: socket options, and reasons for a rejection.
_RCVSYN, _RCVTIMEO, _LATENCY, _PASSPHRASE, _CONNTIMEO, _STREAMID = 2, 14, 23, 26, 36, 46
_WRONG_SECRET, _NO_SECRET, _TIMEOUT = 10, 11, 16
_MAX_MESSAGE = 1500
_PARAMETERS = ("mode", "streamid", "passphrase", "latency")


@cache
def _library() -> ctypes.CDLL:
    name = ctypes.util.find_library("srt") or ctypes.util.find_library("srt-gnutls")
    if name is None:
        raise SourceError("SRT needs libsrt; on Debian or Ubuntu: apt install libsrt1.5-gnutls")
    library = ctypes.CDLL(name)
    library.srt_startup()
    library.srt_setloglevel(0)  # Its log can quote the stream id, which may hold a password.
    return library


class _Socket(ExitStack):
    """FFmpeg reads it like a file."""

    def __init__(self, number: int) -> None:
        super().__init__()
        self.number, self._buffer = number, ctypes.create_string_buffer(_MAX_MESSAGE)
        self._unread, self.ended = b"", False
        self.callback(_library().srt_close, number)

    def set(self, option: int, value: int | str) -> None:
        data = value.encode() if isinstance(value, str) else bytes(ctypes.c_int(value))
        _library().srt_setsockflag(self.number, option, data, len(data))

    def read(self, most: int) -> bytes:
        if not (self._unread or self.ended):
            length = _library().srt_recvmsg(self.number, self._buffer, _MAX_MESSAGE)
            self._unread, self.ended = self._buffer[: max(0, length)], length <= 0  # type: ignore[assignment]
        data, self._unread = self._unread[:most], self._unread[most:]
        return data


class SrtFeed(NetworkFeed):
    """The URL takes FFmpeg's `mode`, `streamid`, `passphrase` and `latency`."""

    schemes, protocols = ("srt",), "none"

    def __init__(self, url: StreamUrl, name: str, settings: Settings) -> None:
        super().__init__(url, name, settings)
        parts = urlsplit(url.secret, allow_fragments=False)  # A stream id often starts with #.
        pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
        query = {key: unquote(value) for key, _, value in pairs}
        mode, latency_us = query.get("mode", "caller"), query.get("latency", "120000")
        if not (parts.port and set(query) <= set(_PARAMETERS) and latency_us.isdecimal()):
            raise UsageError(f"an SRT URL needs a port, and takes only {', '.join(_PARAMETERS)}")
        if mode not in ("caller", "listener"):
            raise UsageError("an SRT URL's mode must be caller or listener")
        if "passphrase" in query and not 10 <= len(query["passphrase"].encode()) <= 79:
            raise UsageError("an SRT passphrase must have 10 to 79 characters")
        self._listens, self._place = mode == "listener", (parts.hostname or "0.0.0.0", parts.port)
        self._flags: dict[int, int | str] = {
            _LATENCY: int(latency_us) // 1000,
            _CONNTIMEO: int(1000 * CONNECT_TIMEOUT_S),
            _STREAMID: query.get("streamid", ""),
            _PASSPHRASE: query.get("passphrase", ""),
        }
        self.read_timeout_s += int(latency_us) / 1e6
        _library()

    @contextmanager
    def connect(self) -> Iterator[InputContainer]:
        with ExitStack() as stack:
            own = stack.enter_context(_Socket(_library().srt_create_socket()))
            for option, value in self._flags.items():
                own.set(option, value)
            peer = stack.enter_context(self._accept(own)) if self._listens else self._call(own)
            peer.set(_RCVTIMEO, int(1000 * self.read_timeout_s))
            try:
                yield stack.enter_context(av.open(peer, "r", options=self.options))
            except av.FFmpegError:
                if peer.ended:
                    raise NoSignalError(Trouble(SILENCE)) from None
                raise

    def _address(self) -> tuple[bytes, int]:
        """A C `sockaddr_in`, and its length."""
        host, port = self._place
        family = socket.AF_INET.to_bytes(2, sys.byteorder if sys.platform != "darwin" else "big")
        return family + port.to_bytes(2) + socket.inet_aton(socket.gethostbyname(host)) + bytes(
            8
        ), 16

    def _call(self, own: _Socket) -> _Socket:
        if _library().srt_connect(own.number, *self._address()) >= 0:
            return own
        reason = _library().srt_getrejectreason(own.number)
        if reason in (_WRONG_SECRET, _NO_SECRET):
            raise NoSignalError(Trouble("the sender refused the passphrase", lasting=True))
        rejected = "the sender rejected the connection; check the stream id and the passphrase"
        raise NoSignalError(Trouble(SILENCE if reason == _TIMEOUT else rejected))

    def _accept(self, own: _Socket) -> _Socket:
        library, deadline = _library(), time.monotonic() + CONNECT_TIMEOUT_S
        own.set(_RCVSYN, False)
        if library.srt_bind(own.number, *self._address()) or library.srt_listen(own.number, 1):
            raise NoSignalError(Trouble("this machine cannot listen at that address", lasting=True))
        while (number := library.srt_accept(own.number, None, None)) < 0:
            if time.monotonic() > deadline:
                raise NoSignalError(Trouble(SILENCE))
            time.sleep(0.02)
        peer = _Socket(number)
        peer.set(_RCVSYN, True)
        return peer
