"""Frames that PyAV decoded. Each YUV plane is cropped and resized before colour is converted."""

import re
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels, Rect
from avpdn_stream.core.picture import Picture, resize
from avpdn_stream.video.pictures.hdr import to_sdr
from avpdn_stream.video.pictures.layout import Layout, yuv_to_rgb

_PLANAR_YUV = re.compile(r"yuv[aj]?4\d\dp(\d+le)?")


class AvPicture:
    def __init__(self, frame: av.VideoFrame) -> None:
        self.frame, self.layout = frame, Layout.of(frame)
        self.width, self.height = self.layout.upright_size

    def crop_and_resize(self, area: Rect, width: int, height: int) -> Pixels:
        layout, planes = self.layout, _planes(self.frame)
        size = layout.turned(width, height)
        resized = [resize(plane, *size) for plane in layout.crop(planes, area)]
        rgb = resized[0] if len(resized) == 1 else self._to_rgb(cv2.merge(resized))
        if layout.mirrored or layout.quarter_turns:
            return np.rot90(rgb[:, ::-1] if layout.mirrored else rgb, layout.quarter_turns).copy()
        return rgb if rgb.flags.owndata else rgb.copy()

    def _to_rgb(self, yuv: NDArray[Any]) -> Pixels:
        matrix = yuv_to_rgb(self.layout.matrix, self.layout.full_range)[:3]
        if yuv.dtype == np.uint8 and not self.layout.needs_colour_mapping:
            return cv2.transform(yuv, matrix)  # type: ignore[return-value]
        scale = 1 if yuv.dtype == np.uint8 else 2.0 ** (8 - self.frame.format.components[0].bits)
        if self.layout.needs_colour_mapping:
            return to_sdr(yuv, matrix * [scale, scale, scale, 1], self.layout)
        return cv2.convertScaleAbs(cv2.transform(yuv, matrix * [scale, scale, scale, 1]))  # type: ignore[return-value]


def _planes(frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
    """Views of the Y, U and V planes, or one RGB plane for a frame that is not YUV."""
    form = frame.format
    if not _PLANAR_YUV.fullmatch(form.name):
        if form.is_rgb or form.has_palette or len(form.components) < 3:
            return [VideoReformatter().reformat(frame, format="rgb24").to_ndarray()]  # type: ignore[list-item]
        frame = VideoReformatter().reformat(frame, format="yuv422p")
    kind = np.dtype(np.uint16 if frame.format.name.endswith("le") else np.uint8)
    return [
        np.ndarray((p.height, p.width), kind, p, strides=(p.line_size, kind.itemsize))
        for p in frame.planes[:3]
    ]


def picture_of(frame: av.VideoFrame) -> Picture:
    if frame.format.name != "cuda":
        return AvPicture(frame)
    from avpdn_stream.video.pictures.tensor import picture_of_nv12

    return picture_of_nv12(frame)
