"""Draws boxes around polyps, never on them, in RGB or straight on the planes of a YUV frame."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from avpdn_stream.core.boxes import Box, Rect
from avpdn_stream.video.pictures.layout import yuv_to_rgb

type Colour = tuple[int, int, int]
type Mark = tuple[Rect, Colour | Image.Image]  # It is a filled rectangle, or a label in RGBA.

# Both colours are far from any tissue's, and each gets a black edge that shows against glare.
CONFIRMED = (0, 255, 80)
UNCONFIRMED = (90, 220, 255)

TO_YUV = np.linalg.inv(yuv_to_rgb("bt709", False))[:3].astype(np.float32)


@lru_cache(maxsize=8)
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@lru_cache(maxsize=1024)
def _label(text: str, colour: Colour, unit: int) -> Image.Image:
    """Labels are kept, since outlined text takes longer to draw than all else on a frame."""
    font = _font(8 * unit)
    label = Image.new("RGBA", (_even(font.getlength(text) + 2 * unit), _even(11 * unit)))
    outline = {"stroke_width": unit // 2, "stroke_fill": "black"}
    ImageDraw.Draw(label).text((unit, 0), text, colour, font, **outline)  # type: ignore[arg-type]
    return label


def _even(pixels: float) -> int:
    """Colour that starts and ends on even pixels stays sharp in 4:2:0 video."""
    return 2 * round(pixels / 2)


def _one_for_each_track(boxes: Sequence[Box], scale: float) -> list[tuple[Box, Rect]]:
    """Returns each track's best box, and the rectangle around all of its boxes."""
    polyps: dict[object, tuple[Box, Rect]] = {}
    for box in boxes:
        key = box if box.track_id is None else box.track_id
        inside = Rect(*(round(edge * scale) for edge in box.xyxy))
        best, around = polyps.get(key, (box, inside))
        polyps[key] = best, around | inside
    return list(polyps.values())


def _marks(polyps: Sequence[tuple[Box, Rect]], width: int, height: int) -> Iterator[Mark]:
    """A confirmed box gets a whole frame, and any other only corners. The best is drawn last."""
    unit = max(2, round(height / 300))
    for box, inside in reversed(polyps):
        colour, share = (CONFIRMED, 1.0) if box.confirmed else (UNCONFIRMED, 0.2)
        thick, edge = _even(1.5 * unit if box.confirmed else unit), unit // 2
        x1, y1 = (_even(side - 2 * unit) - thick for side in inside[:2])
        x2, y2 = (_even(side + 2 * unit) + thick for side in inside[2:])
        arms = (_even(share * (x2 - x1)), thick), (thick, _even(share * (y2 - y1)))
        bars = [
            Rect(x, y, x + across, y + down)
            for across, down in arms
            for x in {x1, x2 - across}
            for y in {y1, y2 - down}
        ]
        for bar in bars:
            yield Rect(bar.x1 - edge, bar.y1 - edge, bar.x2 + edge, bar.y2 + edge), (0, 0, 0)
        yield from ((bar, colour) for bar in bars)
        text = f"{box.label} {box.score:.2f}" + f" #{box.track_id}" * box.confirmed
        label = _label(text, colour, unit)
        left = max(0, min(x1, width - label.width) & ~1)
        yield _placed(label, left, y1 - label.height if y1 >= label.height else y2 + _even(unit))


def _placed(label: Image.Image, left: int, top: int) -> Mark:
    return Rect(left, top, left + label.width, top + label.height), label


def draw_boxes(image: Image.Image, boxes: Sequence[Box], scale: float = 1.0) -> None:
    """Draws on an RGB image that is `scale` times the size of the boxes' frame."""
    polyps = _one_for_each_track(boxes, scale)
    untouched = [(image.crop(inside), inside[:2]) for _, inside in polyps]
    for place, ink in _marks(polyps, *image.size):
        image.paste(ink, place, ink if isinstance(ink, Image.Image) else None)
    for patch, corner in untouched:  # One box's frame or label may have crossed another's polyp.
        image.paste(patch, corner)


def draw_notice(image: Image.Image, text: str) -> None:
    """Writes across the middle of a picture that must not be taken as live."""
    size, middle = max(8, image.width // 10), (image.width / 2, image.height / 2)
    ImageDraw.Draw(image).text(
        middle, text, "white", _font(size), "mm", stroke_width=size // 10, stroke_fill="black"
    )


def draw_on_frame(frame: av.VideoFrame, boxes: Sequence[Box], notice: str | None = None) -> None:
    """Does what `draw_boxes` does, on a frame for the encoder. A notice goes at the top."""
    width, height, polyps = frame.width, frame.height, _one_for_each_track(boxes, 1.0)
    marks = list(_marks(polyps, width, height))
    if notice:
        label = _label(notice, (255, 255, 255), max(2, height // 100))
        marks.append(_placed(label, _even((width - label.width) / 2), 0))
    planes, bounds = yuv_planes(frame), Rect(0, 0, width, height)

    def patches(area: Rect) -> list[NDArray[np.uint8]]:
        x1, y1, x2, y2 = (max(0, side) for side in area)
        chroma = np.s_[y1 // 2 : (y2 + 1) // 2, x1 // 2 : (x2 + 1) // 2]
        return [planes[0][y1:y2, x1:x2], planes[1][chroma], planes[2][chroma]]

    untouched = [(patch, patch.copy()) for _, inside in polyps for patch in patches(inside)]
    for place, ink in marks:
        if not (visible := place & bounds).size:
            continue
        if not isinstance(ink, Image.Image):
            for patch, level in zip(patches(visible), TO_YUV @ (*ink, 1), strict=True):
                patch[:] = round(level)
            continue
        left, top = visible.x1 - place.x1, visible.y1 - place.y1
        luma = ink.crop((left, top, left + visible.width, top + visible.height))
        layers = map(np.asarray, (luma, *[luma.reduce(2)] * 2))
        for patch, rgba, weights in zip(patches(visible), layers, TO_YUV, strict=True):
            levels, opacity = rgba[..., :3] @ weights[:3] + weights[3], rgba[..., 3] / 255
            patch[:] = (patch + opacity * (levels - patch)).round()
    for patch, pixels in untouched:
        patch[:] = pixels


def yuv_planes(frame: av.VideoFrame) -> list[NDArray[np.uint8]]:
    """Returns views of the planes of an 8-bit frame."""
    return [
        np.ndarray((plane.height, plane.width), np.uint8, plane, strides=(plane.line_size, 1))
        for plane in frame.planes
    ]
