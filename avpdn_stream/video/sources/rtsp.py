"""A live RTSP feed."""

from avpdn_stream.core.urls import StreamUrl
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.live import RETRY_S, describe_error
from avpdn_stream.video.sources.network import NetworkFeed

__all__ = ["RETRY_S", "RtspFeed", "describe_error"]  # Publishing over RTSP retries in the same way.


class RtspFeed(NetworkFeed):
    schemes, protocols, format = ("rtsp", "rtsps"), "tcp,udp,tls,rtp,srtp", "rtsp"

    def __init__(self, url: StreamUrl, name: str, settings: Settings) -> None:
        super().__init__(url, name, settings)
        # The server describes its stream, so there is nothing to probe.
        self.options |= {"probesize": "32", "analyzeduration": "0", "allowed_media_types": "video"}
        self.options["rtsp_transport"] = settings.rtsp_transport
        del self.options["format_whitelist"]  # RTP may carry a container of its own.
