"""How the pixels of a decoded frame are to be read: orientation, fields and colour."""

import math
import struct
from dataclasses import dataclass
from typing import TYPE_CHECKING

from avpdn_stream.video.geometry import Rect

if TYPE_CHECKING:
    from av import VideoFrame

_MATRIX_OF_TAG = {1: "bt709", 5: "bt601", 6: "bt601", 7: "smpte240m", 9: "bt2020", 10: "bt2020"}
_FULL_RANGE_TAG = 2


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
    quarter_turns: int = 0  # anticlockwise, to stand the frame upright
    interlaced: bool = False  # then only the top field is used
    matrix: str = "bt601"
    full_range: bool = False
    mirrored: bool = False  # left to right, before the turns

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
        )

    def turned(self, width: int, height: int) -> tuple[int, int]:
        """A stored size as it is upright, or the reverse."""
        return (height, width) if self.quarter_turns % 2 else (width, height)

    @property
    def upright_size(self) -> tuple[int, int]:
        return self.turned(self.stored_width, self.stored_height)

    def stored_area(self, area: Rect) -> Rect:
        """An upright area in stored pixels; for interlaced video, in the top field's."""
        x1, y1, x2, y2 = area.before_turning(self.quarter_turns, *self.upright_size)
        if self.mirrored:
            x1, x2 = self.stored_width - x2, self.stored_width - x1
        return Rect(x1, y1 // 2, x2, (y2 + 1) // 2) if self.interlaced else Rect(x1, y1, x2, y2)
