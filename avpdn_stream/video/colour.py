"""Colour matrices."""

import numpy as np
from numpy.typing import NDArray

_RED_AND_BLUE_IN_LUMA = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "smpte240m": (0.212, 0.087),
    "bt2020": (0.2627, 0.0593),
}


def yuv_to_rgb(matrix: str, full_range: bool) -> NDArray[np.floating]:
    """The 4x4 affine map between 8-bit levels."""
    red, blue = _RED_AND_BLUE_IN_LUMA[matrix]
    luma = np.array([red, 1 - red - blue, blue])
    luma_span, chroma_span, black = (1, 1, 0) if full_range else (219 / 255, 224 / 255, 16)
    to_yuv = np.eye(4)
    to_yuv[0] = *luma * luma_span, black
    to_yuv[1] = *([0, 0, 1] - luma) / (2 - 2 * blue) * chroma_span, 128
    to_yuv[2] = *([1, 0, 0] - luma) / (2 - 2 * red) * chroma_span, 128
    return np.linalg.inv(to_yuv)
