"""How the pixels of a decoded frame are to be read: orientation, fields and colour."""

import math
import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Rect

if TYPE_CHECKING:
    from av import VideoFrame

_MATRIX_OF_TAG = {1: "bt709", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
_FULL_RANGE_TAG = 2
HDR_TRANSFER_OF_TAG = {16: "pq", 18: "hlg"}
_BT2020_PRIMARIES_TAG = 9


def _orientation(frame: "VideoFrame") -> tuple[int, bool]:
    """Quarter turns, and whether a mirroring comes before them."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 0, False
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    mirrored = a * d < b * c
    return (round(-math.atan2(b, a) / (math.pi / 2)) + 2 * mirrored) % 4, mirrored


@dataclass(frozen=True, slots=True)
class Layout:
    stored_width: int
    stored_height: int
    quarter_turns: int = 0  # This many anticlockwise turns stand the frame upright.
    interlaced: bool = False  # Then only the top field is used.
    matrix: str = "bt601"
    full_range: bool = False
    mirrored: bool = False  # It is flipped left to right before the turns.
    transfer: str = "sdr"  # For HDR it is "pq" or "hlg".
    wide_gamut: bool = False  # Its primaries are those of BT.2020.

    @classmethod
    def of(cls, frame: "VideoFrame") -> "Layout":
        high_definition = frame.width >= 1280 or frame.height > 576
        quarter_turns, mirrored = _orientation(frame)
        return cls(
            frame.width,
            frame.height,
            quarter_turns,
            frame.interlaced_frame,
            _MATRIX_OF_TAG.get(frame.colorspace, "bt709" if high_definition else "bt601"),
            frame.color_range == _FULL_RANGE_TAG,
            mirrored,
            HDR_TRANSFER_OF_TAG.get(frame.color_trc, "sdr"),
            frame.color_primaries == _BT2020_PRIMARIES_TAG,
        )

    @property
    def needs_colour_mapping(self) -> bool:
        return self.transfer != "sdr" or self.wide_gamut

    def turned(self, width: int, height: int) -> tuple[int, int]:
        """A stored size as it is upright, or the reverse."""
        return (height, width) if self.quarter_turns % 2 else (width, height)

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.turned(self.stored_width, self.stored_height)

    def crop(self, planes: Sequence[Any], area: Rect, axis: int = 0) -> Iterator[Any]:
        """That upright area of each stored plane, whose rows and columns start at `axis`."""
        x1, y1, x2, y2 = area.before_turning(self.quarter_turns, *self.upright_size)
        if self.mirrored:
            x1, x2 = self.stored_width - x2, self.stored_width - x1
        fields = 1 + self.interlaced
        for plane in planes:
            # Chroma planes may have fewer rows and columns.
            down = round(self.stored_height / plane.shape[axis]) * fields
            across = round(self.stored_width / plane.shape[axis + 1])
            rows = slice(y1 // down * fields, -(-y2 // down) * fields, fields)
            yield plane[*[slice(None)] * axis, rows, x1 // across : -(-x2 // across)]


_RED_AND_BLUE_IN_LUMA = {
    "bt601": (0.299, 0.114),
    "bt709": (0.2126, 0.0722),
    "smpte240m": (0.212, 0.087),
    "bt2020": (0.2627, 0.0593),
}


@cache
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
