"""A result's picture area with its boxes, and nothing of the screen around it."""

import base64
import io
from dataclasses import replace

from PIL import Image

from avpdn_stream.results import Result
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.overlay import draw_boxes
from avpdn_stream.video.picture import look_for_area, on_host, whole

HEIGHT = 360


def _area_without_text(result: Result) -> Rect | None:
    """`roi` alone will not do: it may be the whole screen, given so or for want of a picture."""
    assert result.picture is not None
    if finding := look_for_area(result.picture):
        area = finding.area & result.roi
        return area if min(area.width, area.height) >= 2 else None
    return None if result.roi == whole(result.picture) else result.roi


def thumbnail(result: Result, pixel_aspect: float) -> str | None:
    """A data URL. None if the endoscope's picture cannot be told from the rest."""
    assert result.picture is not None
    if (area := _area_without_text(result)) is None:
        return None
    scale_y = HEIGHT / max(area.height, area.width / 2)
    scale_x = scale_y * pixel_aspect
    size = max(2, round(area.width * scale_x)), max(2, round(area.height * scale_y))
    image = Image.fromarray(on_host(result.picture.stretch(area, *size)))
    boxes = []
    for box in result.boxes:
        x1, y1, x2, y2 = box.xyxy
        left, right = ((x - area.x1) * scale_x for x in (x1, x2))
        top, bottom = ((y - area.y1) * scale_y for y in (y1, y2))
        boxes.append(replace(box, xyxy=(left, top, right, bottom)))
    draw_boxes(image, boxes)
    image.save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"
