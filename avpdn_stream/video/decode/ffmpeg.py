"""Settings for PyAV that files and live feeds share."""

import logging
import re
from itertools import filterfalse
from typing import Any

import av
import av.logging
from av.codec.hwaccel import HWAccel

from avpdn_stream.core.boxes import MAX_PIXELS
from avpdn_stream.video.pictures.layout import Layout

# Oversized frames are refused before they are allocated. The margin is for the codec's own padding.
DECODER_OPTIONS = {"max_pixels": str(int(1.05 * MAX_PIXELS))}
# These formats point to other files or addresses. FFmpeg knows them by content, under any name.
_REFERRING = re.compile(r"concat|hls|.*dash.*|imf|sdp|rts?p|sap|vobsub|mlv|lavfi|.*synth")
SELF_CONTAINED = ",".join(sorted(filterfalse(_REFERRING.fullmatch, av.formats_available)))

type Packet = "av.Packet[Any]"


def listen_to_errors() -> None:
    """Some demuxers report damage only in their log. It is never shown: it can quote a password."""
    if av.logging.get_level() is None:
        logging.getLogger("libav").propagate = False
        logging.getLogger("libav").addHandler(logging.NullHandler())
        av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)


def nvdec(device: str) -> HWAccel:
    """Decoding into torch's CUDA context, for the calling thread.

    FFmpeg and torch then both use that context's default stream, which keeps their work in order.
    """
    import torch

    index = torch.device(device).index or 0
    torch.cuda.set_device(index)
    torch.cuda.synchronize(index)  # This makes the context current in this thread.
    options: dict[str, object] = {"primary_ctx": "0", "current_ctx": "1"}
    return HWAccel("cuda", index, allow_software_fallback=True, options=options, is_hw_owned=True)


def nvdec_obstacle(decoder: av.VideoCodecContext) -> str | None:
    """NVDEC's planes can be reached only as NV12 or P010."""
    if decoder.pix_fmt not in (None, "yuv420p", "yuvj420p", "yuv420p10le"):
        return f"its pixels are {decoder.pix_fmt}"
    return None


def surface_obstacle(frame: av.VideoFrame) -> str | None:
    """Why a frame that NVDEC should have decoded cannot be used on the GPU, if it cannot."""
    if frame.format.name != "cuda":
        return "the card does not decode this video"
    if Layout.of(frame).needs_colour_mapping:
        return "it is HDR or has a wide gamut"
    try:
        frame.planes[0].__dlpack__()
    except NotImplementedError:
        return "its pixel format has changed"
    return None


def frame_interval_s(stream: av.VideoStream) -> float:
    rates = (stream.average_rate, stream.guessed_rate)
    if stream.container.format.name in ("h264", "hevc"):  # Raw streams all claim 25 frames/s.
        rates = (stream.codec_context.framerate, stream.average_rate)
    return 1 / next((float(rate) for rate in rates if rate and rate <= 1000), 25)


def pixel_aspect(stream: av.VideoStream, quarter_turns: int) -> float:
    aspect = float(stream.sample_aspect_ratio or 1)
    return 1 / aspect if quarter_turns % 2 else aspect
