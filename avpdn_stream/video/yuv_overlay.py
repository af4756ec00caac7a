"""Boxes on a decoded frame without converting all of it to RGB and back, as encoding would need."""

from collections.abc import Sequence

import av
import numpy as np
from PIL import Image

from avpdn_stream.detections import Box
from avpdn_stream.video.av_picture import AvPicture
from avpdn_stream.video.colour import yuv_to_rgb
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.layout import Layout
from avpdn_stream.video.overlay import draw_boxes
from avpdn_stream.video.picture import Picture

_TO_YUV = tuple(np.linalg.inv(yuv_to_rgb("bt709", False))[:3].flatten().tolist())


def with_boxes(picture: Picture | None, boxes: Sequence[Box]) -> av.VideoFrame | None:
    """None unless the frame is upright and in the encoder's own colours, as most HD video is."""
    if not isinstance(picture, AvPicture):
        return None
    width, height = size = picture.width, picture.height
    if picture.layout != Layout(width, height, matrix="bt709") or width % 2 or height % 2:
        return None
    if picture.frame.format.name != "yuv420p":
        return None
    samples = np.array(picture.frame.to_ndarray(), np.uint8)  # the decoder still refers to its own
    if boxes:
        draw_boxes(layer := Image.new("RGBA", size), boxes)
        area = Rect(*layer.getbbox() or (0, 0, 2, 2)).on_even_pixels(width, height)
        luma = layer.crop(area)
        chroma, planes = luma.reduce(2), samples[height:].reshape(2, height // 2, width // 2)
        for channel, (plane, ink) in enumerate(
            zip((samples, *planes), (luma, chroma, chroma), strict=True)
        ):
            x1, y1, x2, y2 = (edge // 2 if channel else edge for edge in area)
            patch = Image.fromarray(plane[y1:y2, x1:x2]).copy()
            patch.paste(
                ink.convert("RGB").convert("L", _TO_YUV[4 * channel : 4 * channel + 4]), mask=ink
            )
            plane[y1:y2, x1:x2] = np.asarray(patch)
    return av.VideoFrame.from_numpy_buffer(samples, "yuv420p")
