"""H.264 to an MP4 file or an RTSP server, with the times it is given and nothing else."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from avpdn_stream.core.urls import RtspUrl
from avpdn_stream.video.decode.ffmpeg import Packet

_TICK = Fraction(1, 90000)
_BT709, _LIMITED_RANGE = 1, 1
# In fragments while it is written, so that a kill costs under a second; a plain MP4 once closed.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
_X264 = {"preset": "superfast", "tune": "zerolatency", "crf": "20"}
_RTSP = {"rtsp_transport": "tcp", "timeout": "2000000"}


class Encoder:
    def __init__(self, target: Path | RtspUrl, *, interval_s: float, pixel_aspect: float) -> None:
        self.interval_s, self.publishing = interval_s, isinstance(target, RtspUrl)
        if isinstance(target, RtspUrl):
            self.container = av.open(target.secret, "w", "rtsp", options=_RTSP)
        else:
            self.container = av.open(f"file:{target}", "w", "mp4", options=_MP4)
        rate = Fraction(1 / interval_s).limit_denominator(1001)
        self.stream = self.container.add_stream("libx264", rate, _X264, time_base=_TICK)
        codec = self.stream.codec_context
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self.reformatter = VideoReformatter()
        self.size: tuple[int, int] | None = None
        self.origin_s = self.end_s = self.keyframe_s = 0.0
        self.last_tick = -1
        self.held: Packet | None = None

    def _as_frame(self, image: Image.Image | av.VideoFrame) -> av.VideoFrame:
        codec = self.stream.codec_context
        assert self.size is not None
        if isinstance(image, av.VideoFrame):
            if (image.width, image.height) == self.size:
                return image
            image = image.to_image(src_colorspace=_BT709)
        if image.size != self.size:
            image = ImageOps.pad(image, self.size)
        if image.size != (codec.width, codec.height):  # browsers need even sides
            image = image.crop((0, 0, codec.width, codec.height))
        return self.reformatter.reformat(
            av.VideoFrame.from_image(image),
            format="yuv420p",
            dst_colorspace=_BT709,
            dst_color_range=_LIMITED_RANGE,
        )

    def write(self, image: Image.Image | av.VideoFrame, time_s: float) -> None:
        """A frame must be yuv420p in limited-range BT.709."""
        if self.size is None:
            codec, self.size = self.stream.codec_context, (image.width, image.height)
            codec.width, codec.height = (side + side % 2 for side in self.size)
            self.origin_s = self.keyframe_s = time_s
        frame = self._as_frame(image)
        self.last_tick = max(self.last_tick + 1, round((time_s - self.origin_s) / _TICK))
        frame.pts, frame.time_base, self.end_s = self.last_tick, _TICK, time_s
        if time_s - self.keyframe_s >= 1:  # by time, since frames may be few
            frame.pict_type, self.keyframe_s = av.video.frame.PictureType.I, time_s
        for packet in self.stream.encode(frame):
            self._mux(packet)

    def _mux(self, packet: Packet) -> None:
        if self.publishing:
            self.container.mux(packet)
            return
        self._release(until_tick=packet.pts or 0)
        self.held = packet

    def _release(self, until_tick: int) -> None:
        """A frame lasts until the next one, so each is held until that is known."""
        held, self.held = self.held, None
        if held is not None:
            held.duration = max(1, until_tick - (held.pts or 0))
            self.container.mux(held)

    def __enter__(self) -> "Encoder":
        return self

    def __exit__(self, kind: type[BaseException] | None, *error: Any) -> None:
        # After a failed write, the same fault would only hide the first report of it.
        with suppress(*(av.FFmpegError, OSError) if kind else ()), self.container:
            self._release(round((self.end_s + self.interval_s - self.origin_s) / _TICK))
