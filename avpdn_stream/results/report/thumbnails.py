"""A result's picture area with its boxes, and nothing of the screen around it."""

import base64
import io
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.picture import on_host
from avpdn_stream.core.records import Result
from avpdn_stream.render.overlay import draw_boxes
from avpdn_stream.video.roi import look_for_area

HEIGHT = 360
_SIDE, _TEXT = 192, 10  # lines that are examined, and how many in a row may be taken up by text


def _area_without_text(result: Result) -> Rect | None:
    """`roi` alone will not do: it may be the whole screen, or take in a white or beige panel."""
    finding = look_for_area(result.picture)
    if finding is None or not (area := finding.area & result.roi).size:
        return None
    pixels = on_host(result.picture.crop_and_resize(area, _SIDE, _SIDE)).astype(int)
    (x1, x2), (y1, y2) = _without_panels(pixels.swapaxes(0, 1)), _without_panels(pixels)
    sides = np.array([x1, y1, x2, y2]) / _SIDE * ((area.width, area.height) * 2)
    area = Rect(*map(round, sides + area[:2] * 2))
    return area if min(area.width, area.height) >= 2 else None


def _without_panels(lines: NDArray[np.int_]) -> tuple[int, int]:
    """The span that is left once lines of mostly one colour, not black, are cut from both ends."""
    colours = np.median(lines, 1, keepdims=True)
    flat = ((np.abs(lines - colours).max(2) <= 1).mean(1) > 0.5) & (colours.max((1, 2)) > 30)

    def panel_width(from_edge: NDArray[np.bool_]) -> int:
        width = 0
        while from_edge[width : width + _TEXT].any():
            width += 1
        return width

    return panel_width(flat), _SIDE - panel_width(flat[::-1])


def thumbnail(
    result: Result, pixel_aspect: float, draw: Callable[[Image.Image, list[Box]], None] = draw_boxes
) -> str | None:
    """A data URL. None if the endoscope's picture cannot be told from the rest."""
    if (area := _area_without_text(result)) is None:
        return None
    scale_y = HEIGHT / max(area.height, area.width / 2)
    scale_x = scale_y * pixel_aspect
    size = max(2, round(area.width * scale_x)), max(2, round(area.height * scale_y))
    image = Image.fromarray(on_host(result.picture.crop_and_resize(area, *size)))
    boxes = []
    for box in result.boxes:
        x1, y1, x2, y2 = box.xyxy
        left, right = ((x - area.x1) * scale_x for x in (x1, x2))
        top, bottom = ((y - area.y1) * scale_y for y in (y1, y2))
        boxes.append(replace(box, xyxy=(left, top, right, bottom)))
    draw(image, boxes)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
