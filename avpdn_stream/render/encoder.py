"""Encodes H.264 to an MP4 file or an RTSP server, with the times it is given and no other data."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image, ImageOps

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.picture import Picture, on_host, whole
from avpdn_stream.core.urls import RtspUrl
from avpdn_stream.render.overlay import TO_YUV, yuv_planes
from avpdn_stream.video.decode.ffmpeg import Packet
from avpdn_stream.video.pictures.av_frame import AvPicture
from avpdn_stream.video.pictures.layout import Layout

_TICK = Fraction(1, 90000)
_BT709, _LIMITED_RANGE = 1, 1  # These are FFmpeg's numbers.
# The file is written in fragments, so a kill costs under a second. Closing makes it a plain MP4.
_MP4 = {"movflags": "hybrid_fragmented", "frag_duration": "500000", "flush_packets": "1"}
_RTSP = {"rtsp_transport": "tcp", "timeout": "2000000"}
_X264 = {"preset": "ultrafast", "tune": "zerolatency"}
# With no motion to search for, encoding is fastest, and every frame is equally sharp when paused.
_KEYFRAMES_ONLY = {"qp": "26", "g": "1"}
# A live feed runs all day and is often idle, and a still picture then costs next to nothing.
_WITH_PREDICTION = {"qp": "22"}


def frame_of(picture: Picture) -> av.VideoFrame:
    """Returns a copy that the encoder takes as it is. Most HD video need not go through RGB."""
    width, height = picture.width, picture.height
    if isinstance(picture, AvPicture) and not (width % 2 or height % 2):
        source, interlaced = picture.frame, picture.layout.interlaced
        # Any other layout has to be turned, converted or tone-mapped from HDR.
        usual = Layout(width, height, interlaced=interlaced, matrix="bt709", transfer="sdr")
        if picture.layout == usual and source.format.name.startswith(("yuv", "nv12")):
            if source.format.name != "yuv420p":
                source = VideoReformatter().reformat(source, format="yuv420p", threads=1)
            frame = av.VideoFrame(width, height, "yuv420p")
            for plane, copy in zip(yuv_planes(source), yuv_planes(frame), strict=True):
                cv2.resize(plane[:: 1 + interlaced], copy.shape[::-1], dst=copy)
            return frame
    return _from_rgb(on_host(picture.crop_and_resize(whole(picture), width, height)))


def _from_rgb(pixels: Pixels) -> av.VideoFrame:
    height, width, _ = pixels.shape
    if width % 2 or height % 2:  # Browsers need even sides.
        pixels = np.pad(pixels, ((0, height % 2), (0, width % 2), (0, 0)))
    frame = av.VideoFrame(pixels.shape[1], pixels.shape[0], "yuv420p")
    yuv = cv2.transform(pixels, TO_YUV)
    halved = cv2.resize(yuv, (frame.width // 2, frame.height // 2))
    for channel, plane in enumerate(yuv_planes(frame)):
        cv2.extractChannel(halved if channel else yuv, channel, dst=plane)
    return frame


class Encoder:
    def __init__(
        self,
        target: Path | RtspUrl,
        live: bool = False,
        /,
        *,
        interval_s: float,
        pixel_aspect: float,
    ) -> None:
        self.interval_s, self.publishing = interval_s, isinstance(target, RtspUrl)
        if isinstance(target, RtspUrl):
            self.container = av.open(target.secret, "w", "rtsp", options=_RTSP)
        else:
            self.container = av.open(f"file:{target}", "w", "mp4", options=_MP4)
        rate = Fraction(1 / interval_s).limit_denominator(1001)
        options = _X264 | (_WITH_PREDICTION if live else _KEYFRAMES_ONLY)
        self.stream = self.container.add_stream("libx264", rate, options, time_base=_TICK)
        codec = self.stream.codec_context
        codec.sample_aspect_ratio = Fraction(pixel_aspect).limit_denominator(1000)
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = _LIMITED_RANGE
        self.size: tuple[int, int] | None = None
        self.origin_s = self.end_s = self.keyframe_s = 0.0
        self.last_tick = -1
        self.held: Packet | None = None

    def write(self, image: Image.Image | av.VideoFrame, time_s: float) -> None:
        """Takes an RGB image, or a frame from `frame_of`. The first one sets the size."""
        frame = image if isinstance(image, av.VideoFrame) else _from_rgb(np.asarray(image))
        if self.size is None:
            codec = self.stream.codec_context
            self.size = codec.width, codec.height = frame.width, frame.height
            self.origin_s = self.keyframe_s = time_s
        if (frame.width, frame.height) != self.size:
            fitted = ImageOps.pad(frame.to_image(src_colorspace=_BT709), self.size)
            frame = _from_rgb(np.asarray(fitted))
        self.last_tick = max(self.last_tick + 1, round((time_s - self.origin_s) / _TICK))
        frame.pts, frame.time_base, self.end_s = self.last_tick, _TICK, time_s
        if time_s - self.keyframe_s >= 1:  # This goes by time, since a live feed may drop frames.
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
