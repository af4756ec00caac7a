"""Generated recordings of the screen in `marker.py`."""

import os
from fractions import Fraction

import av
import numpy as np

from tests.marker import HEIGHT, WIDTH, screen

_QUALITY = {
    "libx264": {"crf": "18", "preset": "veryfast", "g": "10", "sc_threshold": "0"},
    "libx265": {"crf": "18", "preset": "ultrafast", "x265-params": "log-level=none"},
    "libsvtav1": {"crf": "20", "preset": "12"},
    "libvpx-vp9": {"crf": "15", "deadline": "realtime", "cpu-used": "8", "g": "10"},
}
LOW_DELAY = {"tune": "zerolatency", "threads": "1"}
MATRIX_TAGS = {"bt709": 1, "bt601": 6}


def write_clip(
    path,
    *,
    count=12,
    size=(WIDTH, HEIGHT),
    pictures=None,
    codec="libx264",
    pixel_format="yuv420p",
    rate=25,
    times_s=None,
    matrix="bt601",
    tagged=True,
    full_range=False,
    options=None,
    muxer_options=None,
    before=None,
    adjust=None,
):
    """`before(container)` may add streams in front of the video; `adjust(stream)` changes it."""
    pictures = pictures if pictures is not None else [screen(i, *size) for i in range(count)]
    times_s = times_s or [Fraction(index) / rate for index in range(len(pictures))]
    with av.open(f"file:{path}", "w", options=muxer_options) as container:
        leading = before(container) if before else []
        stream = container.add_stream(codec, rate, _QUALITY.get(codec, {}) | (options or {}))
        stream.codec_context.height, stream.codec_context.width = pictures[0].shape[:2]
        stream.codec_context.pix_fmt, context = pixel_format, stream.codec_context
        if codec not in _QUALITY:
            stream.codec_context.bit_rate = 8_000_000
        if any((Fraction(time_s) * rate).denominator != 1 for time_s in times_s):
            context.time_base = Fraction(1, 1000)
        unit = context.time_base or 1 / Fraction(rate)
        colour_range = 2 if full_range else 1
        if tagged:
            context.colorspace, context.color_range = MATRIX_TAGS[matrix], colour_range
        if adjust:
            adjust(stream)
        container.mux(leading() if leading else [])
        for pixels, time_s in zip(pictures, times_s, strict=True):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24").reformat(
                format=pixel_format,
                dst_colorspace={"bt709": "itu709", "bt601": "itu601"}[matrix],
                dst_color_range=colour_range,
            )
            frame.pts, frame.time_base = round(time_s / unit), unit
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    if codec == "libsvtav1" and hasattr(os, "sched_setscheduler"):
        # Run as root, it makes this thread real-time. A browser that inherits that can hang.
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    return path


def add_sound(container):
    """For `before`: a second of silence."""
    stream = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000), "f4"), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    return lambda: stream.encode(frame) + stream.encode()


def remux(source, target, change):
    """Copies the packets that `change(position, packet)` returns."""
    with av.open(str(source)) as old, av.open(str(target), "w") as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for position, packet in enumerate(p for p in old.demux(video=0) if p.size):
            if (packet := change(position, packet)) is not None:
                packet.stream = stream
                new.mux(packet)
    return target


def packet_spans(path):
    """Where each packet starts and ends in the file."""
    with av.open(str(path)) as container:
        return [(p.pos, p.pos + p.size) for p in container.demux(video=0) if p.size]


def decode(path):
    with av.open(str(path)) as container:
        return list(container.decode(video=0))
