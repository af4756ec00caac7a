"""Pictures for the scene head: hard views inside the body, the room, and screens with no picture.

A wrong `outside` hides a polyp, so whatever makes the colon hard to recognise is shown as `inside`.
The scope's opening and the processor's text go on both kinds, so that neither tells them apart.
"""

import math
import string

import numpy as np
import torch
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter

from avpdn_stream.training.augment.sample import BILINEAR, LIT, Sample, chance, uniform

type Colour = tuple[int, ...]

_BARS = ("white", "yellow", "cyan", "lime", "magenta", "red", "blue", "black")
_LETTERS = string.ascii_letters + string.digits + " " * 10 + ":/"


def as_examined(sample: Sample) -> Sample:
    """Sometimes adds what a procedure brings: dye, narrow-band light, tools, a lost view."""
    image, polyps = sample.image, sample.polyps
    if chance(0.08):
        image = _dye(image)
    if chance(0.07):
        image = _narrow_band(image)
    if chance(0.08):
        image = _instrument(sample._replace(image=image))
    if chance(0.04):
        image = _exposed(image, uniform(0.25, 0.55))
    elif chance(0.035):
        image, polyps = _obscured(image), [polyp._replace(ignored=True) for polyp in polyps]
    return sample._replace(image=image, polyps=polyps)


def as_room(sample: Sample) -> Sample:
    """The scope's lamp and focus are made for a wall that is a few centimetres away."""
    image = sample.image
    if chance(0.5):
        image = image.filter(ImageFilter.GaussianBlur(uniform(0.002, 0.014) * image.width))
    if chance(0.5):
        image = _exposed(image, math.exp(uniform(-1.1, 0.8)))
    if chance(0.3):
        image = ImageChops.multiply(image, Image.new("RGB", image.size, _colour(170, 255)))
    return sample._replace(image=image)


def on_screen(sample: Sample, *, opening: float) -> Sample:
    """`opening` is the chance of a round or octagonal opening. Text and panels are rarer."""
    side = sample.image.width
    if chance(opening):
        hole = Image.new("L", (side, side))
        if chance(0.5):
            ImageDraw.Draw(hole).circle((side / 2, side / 2), side * uniform(0.49, 0.64), 255)
        else:
            ImageDraw.Draw(hole).regular_polygon(
                (side / 2, side / 2, side * uniform(0.54, 0.66)), 8, fill=255
            )
        border = Image.new("RGB", hole.size, _colour(0, 22) if chance(0.5) else 0)
        polyps = [p._replace(mask=ImageChops.darker(p.mask, hole)) for p in sample.polyps]
        sample = Sample(Image.composite(sample.image, border, hole), polyps, sample.origin)
    if chance(0.04):  # This is what the model sees if the picture area is not found.
        screen, size = Sample.blank(side), [int(side * uniform(low, 1)) for low in (0.5, 0.75)]
        screen.image.paste(_backdrop(side))
        _write(screen.image)
        left, top = (int(uniform(0, side - n)) for n in size)
        screen.lay(sample.resized(*size), (left, top), None)
        return screen
    if chance(0.1):
        _write(sample.image)
    return sample


def blank_screen(side: int) -> Sample:
    """Black, a flat colour, static, a test card or a menu."""
    sample = Sample.blank(side)
    image, draw, kind = sample.image, ImageDraw.Draw(sample.image), uniform(0, 1)
    if kind < 0.3:
        bars: list[str | Colour] = [*_BARS[: 7 + chance(0.5)]]
        bars = bars if chance(0.7) else [_colour(0, 255) for _ in _BARS]
        for number, bar in enumerate(bars):
            draw.rectangle((number * side / len(bars), 0, side, side), bar)
        top = side * uniform(0.6, 1.2)
        for left in range(0, side, int(side * uniform(0.1, 0.25))):
            draw.rectangle((left, top, side, top + side), _colour(0, 255) if chance(0.4) else 0)
        start, width = uniform(0, 0.5) * side * chance(0.3), side * uniform(0.3, 0.5)
        part = (start, 0, start + width, side) if start else None
        image = _exposed(image.resize(image.size, BILINEAR, part), uniform(0.7, 1.1))
    elif kind < 0.37:
        grain = int(side / uniform(1, 3))
        static = torch.randint(256, (grain, grain, 3), dtype=torch.uint8).numpy()
        image = Image.fromarray(static if chance(0.4) else static[..., [0, 0, 0]]).resize(
            image.size
        )
    else:
        image.paste(_backdrop(side))
        for _ in range(int(uniform(1, 7)) * (kind > 0.7)):
            x, y = uniform(-0.1, 0.8) * side, uniform(-0.1, 0.9) * side
            window = (x, y, x + uniform(0.1, 0.9) * side, y + uniform(0.04, 0.5) * side)
            draw.rectangle(window, _screen_colour(), _colour(0, 255) if chance(0.5) else None)
    for _ in range(int(uniform(0, 5 if kind > 0.55 else 1.4))):
        _write(image, largest=0.12)
    return sample._replace(image=image)


def _colour(low: float, high: float) -> Colour:
    return tuple(int(uniform(low, high)) for _ in range(3))


def _screen_colour() -> Colour:
    """Never mainly red, since a flat red picture is the scope against the wall."""
    if chance(0.4):
        return (int(uniform(0, 255)),) * 3
    low, middle, high = sorted(_colour(0, 255))
    return (low, middle, high) if chance(0.8) else (low, high, middle)


def _backdrop(side: int) -> Image.Image:
    if chance(0.45):
        return Image.new("RGB", (side, side), (int(uniform(0, 24)) * chance(0.5),) * 3)
    first = _screen_colour()
    ends = np.array([[first], [_screen_colour() if chance(0.3) else first]], np.uint8)
    return Image.fromarray(ends).resize((side, side), BILINEAR)


def _write(image: Image.Image, largest: float = 0.045) -> None:
    lengths = [int(uniform(2, 16)) for _ in range(int(uniform(1, 7)))]
    lines = ("".join(_LETTERS[n] for n in torch.randint(len(_LETTERS), (k,))) for k in lengths)
    place = uniform(0, 0.7) * image.width, uniform(0, 0.8) * image.height
    size = max(5, int(uniform(0.02, largest) * image.width))
    colour = _colour(200, 255) if chance(0.7) else _colour(0, 255)
    ImageDraw.Draw(image).text(place, "\n".join(lines), colour, font_size=size)


def _clouds(size: tuple[int, int], cells: int, low: float, high: float) -> Image.Image:
    """A smooth random mask, whose levels are drawn from that range before they are clipped."""
    levels = Image.fromarray((low + (high - low) * torch.rand(cells, cells)).numpy())
    return levels.resize(size, Image.Resampling.BICUBIC).convert("L")


def _exposed(image: Image.Image, gain: float) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(gain)


def _dye(image: Image.Image) -> Image.Image:
    tint = int(uniform(20, 110)), int(uniform(110, 210)), int(uniform(200, 255))
    grey = image.convert("L").convert("RGB")
    dyed = ImageChops.multiply(grey, Image.new("RGB", image.size, tint))
    cover = _clouds(image.size, int(uniform(3, 14)), uniform(-500, 120), 280)
    return Image.composite(dyed, image, cover)


def _narrow_band(image: Image.Image) -> Image.Image:
    """Such light has no red. Processors show green as red, and blue as green and blue."""
    red, green, blue = uniform(0, 0.35), uniform(0.85, 1.3), uniform(0.6, 1.25)
    rows = (red, 1 - red, 0, 0), (0.1, green / 2, green / 2, 0), (0.05, 0.3 * blue, 0.7 * blue, 0)
    return image.convert("RGB", tuple(n for row in rows for n in row))


def _instrument(sample: Sample) -> Image.Image:
    """A shaded rod that reaches in from the edge, unless it would cover much of a polyp."""
    side, angle = sample.image.width, uniform(0, 2 * math.pi)
    base = side * (0.5 + 0.75 * np.array([math.cos(angle), math.sin(angle)]))
    tip = side * np.array([uniform(0.25, 0.75), uniform(0.25, 0.75)])
    across, radius = np.array([-math.sin(angle), math.cos(angle)]), side * uniform(0.04, 0.17)
    colour = _colour(170, 255) if chance(0.5) else _screen_colour()
    rod = Image.new("RGBA", sample.image.size)
    draw = ImageDraw.Draw(rod)
    for share, light in ((1, 0.55), (0.8, 0.8), (0.5, 1), (0.1, 1.4)):
        wide, narrow = across * radius * share, across * radius * share * 0.4
        outline = np.array([base - wide, base + wide, tip + narrow, tip - narrow])
        lit = tuple(min(255, int(level * light)) for level in colour)
        draw.polygon(outline.flatten().tolist(), lit)
        draw.circle(tip.tolist(), radius * share * 0.4, lit)
    rod = rod.filter(ImageFilter.GaussianBlur(uniform(0.7, 2.5)))
    cover = np.asarray(rod)[..., 3] * (np.asarray(sample.image)[..., 0] > LIT)
    masks = (np.asarray(polyp.mask) > 0 for polyp in sample.polyps)
    if any((cover[mask] > 127).sum() > 0.2 * mask.sum() for mask in masks):
        return sample.image
    return Image.composite(rod.convert("RGB"), sample.image, Image.fromarray(cover))


def _obscured(image: Image.Image) -> Image.Image:
    """A red-out, murky water, a smeared lens, a burnt-out wall or near darkness."""
    kind = uniform(0, 1)
    image = image.filter(ImageFilter.GaussianBlur(uniform(0.004, 0.05) * image.width))
    if kind < 0.55:
        red = uniform(110, 255)
        green = red * uniform(0.1, 0.55 if kind < 0.42 else 0.85)
        veil = Image.new("RGB", image.size, (int(red), int(green), int(green * uniform(0.2, 1))))
        return Image.composite(veil, image, _clouds(image.size, 3, 150, 330))
    if kind < 0.85:
        return _exposed(image, uniform(0.12, 0.35) if kind < 0.73 else uniform(1.4, 2.6))
    return image
