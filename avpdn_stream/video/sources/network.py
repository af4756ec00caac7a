"""Live feeds over RTMP, HTTP and UDP, and what every feed from the network shares."""

import ipaddress
import ssl
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

import av
from av.container import InputContainer

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.urls import StreamUrl
from avpdn_stream.settings import Settings
from avpdn_stream.video.decode import ffmpeg
from avpdn_stream.video.sources.base import Place, Source
from avpdn_stream.video.sources.live import CONNECT_TIMEOUT_S, LiveFeed, Log, Trouble

PLAYLIST_TIMEOUT_S = 15.0  # HLS sends nothing between one segment and the next.
_OTHER_HOST = "the camera's certificate is for another host name; use that name in the URL"


class NetworkFeed(LiveFeed):
    """`file` is never among its protocols, so no playlist or redirect can name a local file."""

    schemes: ClassVar[tuple[str, ...]]
    protocols: ClassVar[str]
    format: ClassVar[str | None] = None

    @classmethod
    def open(cls, place: Place, name: str, settings: Settings) -> Source | None:
        if isinstance(place, StreamUrl) and place.scheme in cls.schemes:
            return cls(place, name, settings)
        return None

    def __init__(self, url: StreamUrl, name: str, settings: Settings) -> None:
        super().__init__(url.shown, name)
        self.url = url
        self.options = {
            "protocol_whitelist": self.protocols,
            "format_whitelist": self.format or ffmpeg.SELF_CONTAINED,
            "analyzeduration": "200000",  # Sound may come before the video, by this many µs.
            "fpsprobesize": "0",
            **ffmpeg.DECODER_OPTIONS,
        }
        self._certified_name = None
        if settings.ca_file:
            self.options["ca_file"] = str(certificate := Path(settings.ca_file).expanduser())
            self._certified_name = _name_in(certificate)

    def connect(self) -> AbstractContextManager[InputContainer]:
        timeout = max(CONNECT_TIMEOUT_S, self.read_timeout_s), self.read_timeout_s
        return av.open(self.url.secret, "r", self.format, self.options, timeout=timeout)

    def explain(self, error: av.FFmpegError | OSError, complaints: Log) -> Trouble:
        """For a certificate, FFmpeg's own error is only "Input/output error"."""
        text = " ".join(message for _, name, message in complaints if name == "tls").lower()
        if "does not match hostname" in text and self._certified_name:
            # A camera's own certificate rarely names its address, but it is still the one.
            self.options["verifyhost"], self._certified_name = self._certified_name, None
            return Trouble("")
        if "does not match hostname" in text:
            return Trouble(_OTHER_HOST, lasting=True)
        if "certificate" in text:
            return Trouble("the camera's certificate is not trusted; give it with --ca-file", True)
        if any("not on whitelist" in message for *_, message in complaints):
            return Trouble("it refers to a local file or another protocol, which is refused", True)
        return super().explain(error, complaints)


class RtmpFeed(NetworkFeed):
    schemes, protocols, format = ("rtmp", "rtmps"), "rtmp,rtmps,tcp,tls", "flv"

    def explain(self, error: av.FFmpegError | OSError, complaints: Log) -> Trouble:
        trouble = super().explain(error, complaints)
        if not trouble.lasting and trouble.cause in (
            "Input/output error",
            "Operation not permitted",
        ):
            return Trouble("the server ended the connection; check the path and the password")
        return trouble


class UdpFeed(NetworkFeed):
    """It listens at the URL's address, or joins that multicast group."""

    schemes, protocols = ("udp",), "udp"

    def __init__(self, url: StreamUrl, name: str, settings: Settings) -> None:
        super().__init__(url, name, settings)
        self.options |= {"overrun_nonfatal": "1", "buffer_size": str(1 << 22)}
        # Left to itself, FFmpeg would listen on every interface, whatever the URL says.
        if (host := urlsplit(url.secret).hostname) and not _is_multicast(host):
            self.options["localaddr"] = host


class HttpFeed(NetworkFeed):
    """A stream, an HLS playlist, or a file, which is played once at its own speed."""

    schemes, protocols = ("http", "https"), "http,https,httpproxy,tcp,tls,crypto"

    def __init__(self, url: StreamUrl, name: str, settings: Settings) -> None:
        super().__init__(url, name, settings)
        self.options["format_whitelist"] += ",hls"
        self.options["live_start_index"] = "-1"
        self._is_playlist(urlsplit(url.secret).path.lower().endswith(".m3u8"))

    def _is_playlist(self, is_playlist: bool) -> None:
        self.read_timeout_s = PLAYLIST_TIMEOUT_S if is_playlist else LiveFeed.read_timeout_s

    def connect(self) -> AbstractContextManager[InputContainer]:
        container = super().connect()
        assert isinstance(container, InputContainer)
        self._is_playlist(is_playlist := container.format.name == "hls")
        self.finite = bool(container.duration) if is_playlist else (container.size or 0) > 0
        self.paced = is_playlist or self.finite
        return container


def _is_multicast(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_multicast
    except ValueError:
        return False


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
