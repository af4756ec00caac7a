"""Draws boxes around polyps, never on them."""

from collections.abc import Sequence
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from avpdn_stream.detections import Box

# Both are far from any tissue's colour, and each gets a black edge for glare.
CONFIRMED = (0, 255, 80)
UNCONFIRMED = (90, 220, 255)


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


def draw_boxes(image: Image.Image, boxes: Sequence[Box], scale: float = 1.0) -> None:
    """A whole frame around a confirmed box, and only corners around any other."""
    unit = max(2, round(image.height / 300))
    insides = [[round(edge * scale) for edge in box.xyxy] for box in boxes]
    untouched = [image.crop((x1, y1, x2, y2)) for x1, y1, x2, y2 in insides]
    draw = ImageDraw.Draw(image)
    firsts: dict[object, tuple[Box, list[int]]] = {}  # several boxes on one polyp are drawn as one
    for box, inside in zip(boxes, insides, strict=True):
        firsts.setdefault(box if box.track_id is None else box.track_id, (box, inside))
    for box, (x1, y1, x2, y2) in reversed(firsts.values()):
        gap, colour = 3 * unit, CONFIRMED if box.confirmed else UNCONFIRMED
        x1, y1, x2, y2 = x1 - gap, y1 - gap, x2 + gap, y2 + gap
        share, width = (0.5, unit * 3 // 2) if box.confirmed else (0.2, unit)
        corners = [
            [(x + share * (other_x - x), y), (x, y), (x, y + share * (other_y - y))]
            for x, other_x in ((x1, x2), (x2, x1))
            for y, other_y in ((y1, y2), (y2, y1))
        ]
        for ink, thickness in (((0, 0, 0), width + unit), (colour, width)):
            for corner in corners:
                draw.line(corner, ink, thickness, joint="curve")
        text = f"{box.label} {box.score:.2f}" + f" #{box.track_id}" * box.confirmed
        font = _font(8 * unit)
        left = max(0, min(x1, image.width - draw.textlength(text, font)))
        top = y1 - 11 * unit if y1 >= 11 * unit else y2 + 2 * unit
        draw.text((left, top), text, colour, font, stroke_width=unit // 2, stroke_fill="black")
    # One box's frame or label may have crossed another's polyp.
    for patch, (x1, y1, _, _) in zip(untouched, insides, strict=True):
        image.paste(patch, (x1, y1))


def draw_notice(image: Image.Image, text: str) -> None:
    """Across the middle: for a picture that must not be taken as live."""
    size, middle = max(8, image.width // 10), (image.width / 2, image.height / 2)
    ImageDraw.Draw(image).text(
        middle, text, "white", _font(size), "mm", stroke_width=size // 10, stroke_fill="black"
    )
