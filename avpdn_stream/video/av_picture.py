"""Frames that PyAV decoded. FFmpeg crops, scales and converts colour in one pass over the YUV."""

import threading
from fractions import Fraction
from functools import lru_cache

import av
import av.filter
import numpy as np

from avpdn_stream.video.geometry import Pixels, Rect
from avpdn_stream.video.layout import Layout
from avpdn_stream.video.picture import Picture


class AvPicture:
    def __init__(self, frame: av.VideoFrame) -> None:
        self.frame, self.layout = frame, Layout.of(frame)
        self.width, self.height = self.layout.upright_size

    def stretch(self, area: Rect, width: int, height: int) -> Pixels:
        frame, layout = self.frame, self.layout
        graph = _graph(threading.get_ident(), frame.format.name, layout, area, width, height)
        graph.vpush(frame)
        stored = graph.vpull().to_ndarray()
        pixels = np.rot90(stored[:, ::-1] if layout.mirrored else stored, layout.quarter_turns)
        return np.ascontiguousarray(pixels, np.uint8)


def picture_of(frame: av.VideoFrame) -> Picture:
    if frame.format.name != "cuda":
        return AvPicture(frame)
    from avpdn_stream.video.tensor_picture import picture_of_nv12

    return picture_of_nv12(frame)


@lru_cache(maxsize=128)
def _graph(
    thread: int, pixel_format: str, layout: Layout, area: Rect, width: int, height: int
) -> av.filter.Graph:
    """`thread` is part of the key because a graph must not be shared."""
    stored = layout.stored_area(area)
    width, height = layout.turned(width, height)
    colour = f"in_color_matrix={layout.matrix}" + ":in_range=full" * layout.full_range
    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_buffer(
            width=layout.stored_width,
            height=layout.stored_height,
            format=pixel_format,
            time_base=Fraction(1),
        ),
        graph.add("field", "top") if layout.interlaced else graph.add("null"),
        graph.add("crop", f"{stored.width}:{stored.height}:{stored.x1}:{stored.y1}:exact=1"),
        graph.add(
            "scale", f"{width}:{height}:flags=bilinear+full_chroma_int+accurate_rnd:{colour}"
        ),
        graph.add("format", "rgb24"),
        graph.add("buffersink"),
    ).configure()
    return graph
