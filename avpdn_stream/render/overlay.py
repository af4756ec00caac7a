"""Draws boxes around polyps, never on them."""

from collections.abc import Sequence
from functools import lru_cache

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.core.picture import Picture
from avpdn_stream.video.pictures.av_frame import AvPicture
from avpdn_stream.video.pictures.layout import Layout, yuv_to_rgb

# Both are far from any tissue's colour, and each gets a black edge for glare.
CONFIRMED = (0, 255, 80)
UNCONFIRMED = (90, 220, 255)


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def _label(text: str, colour: tuple[int, int, int], unit: int) -> Image.Image:
    """Outlined text takes longer to draw than all else on a frame."""
    font = _font(8 * unit)
    label = Image.new("RGBA", (int(font.getlength(text)) + 2 * unit, 11 * unit))
    outline = {"stroke_width": unit // 2, "stroke_fill": "black"}
    ImageDraw.Draw(label).text((unit, 0), text, colour, font, **outline)  # type: ignore[arg-type]
    return label


def _one_for_each_track(boxes: Sequence[Box], scale: float) -> list[tuple[Box, Rect]]:
    """Its best box, and the rectangle around all of its boxes."""
    polyps: dict[object, tuple[Box, Rect]] = {}
    for box in boxes:
        key = box if box.track_id is None else box.track_id
        inside = Rect(*(round(edge * scale) for edge in box.xyxy))
        best, around = polyps.get(key, (box, inside))
        polyps[key] = best, around | inside
    return list(polyps.values())


def draw_boxes(image: Image.Image, boxes: Sequence[Box], scale: float = 1.0) -> None:
    """A whole frame around a confirmed box, and only corners around any other."""
    unit = max(2, round(image.height / 300))
    polyps = _one_for_each_track(boxes, scale)
    untouched = [image.crop(inside) for _, inside in polyps]
    draw = ImageDraw.Draw(image)
    for box, (x1, y1, x2, y2) in reversed(polyps):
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
        label = _label(text, colour, unit)
        left = max(0, min(x1 - unit, image.width - label.width))
        top = y1 - 11 * unit if y1 >= 11 * unit else y2 + 2 * unit
        image.paste(label, (left, top), label)
    # One box's frame or label may have crossed another's polyp.
    for patch, (_, inside) in zip(untouched, polyps, strict=True):
        image.paste(patch, inside[:2])


def draw_notice(image: Image.Image, text: str) -> None:
    """Across the middle: for a picture that must not be taken as live."""
    size, middle = max(8, image.width // 10), (image.width / 2, image.height / 2)
    ImageDraw.Draw(image).text(
        middle, text, "white", _font(size), "mm", stroke_width=size // 10, stroke_fill="black"
    )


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
