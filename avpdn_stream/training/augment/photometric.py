"""What video and other endoscopes do to a picture: colour, light, blur, noise and compression."""

import io
import math
from collections.abc import Container

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter
from torch import Tensor, nn
from torchvision.transforms import v2
from torchvision.transforms.v2.functional import pil_to_tensor, to_pil_image

from avpdn_stream.core.errors import UsageError
from avpdn_stream.training.augment.sample import LIT, NEAREST, chance, uniform


def _relight(image: Tensor) -> Tensor:
    """Another white balance and tone curve."""
    levels = torch.linspace(0, 1, 256) ** math.exp(uniform(-0.35, 0.35))
    curves = (levels * (torch.randn(3, 1) * 0.09).exp() * 255).clamp(0, 255).byte()
    return curves.gather(1, image.flatten(1).long()).view_as(image)


def _uneven_light(image: Tensor) -> Tensor:
    """A lamp close to one wall burns it out, and leaves the rest dim."""
    field = (torch.randn(1, 1, 3, 3) * 0.3).exp()
    gain = F.interpolate(field, image.shape[1:], mode="bicubic", align_corners=True)[0]
    return (image * gain).clamp(0, 255).byte()


def _glare(image: Tensor) -> Tensor:
    """Highlights and bubbles in clusters, on plain wall as often as on a polyp."""
    _, height, width = image.shape
    layer = Image.new("L", (width, height))
    draw = ImageDraw.Draw(layer)
    for _ in range(int(uniform(1, 4))):
        middle, spread = (uniform(0, width), uniform(0, height)), uniform(0.02, 0.15) * width
        for dx, dy, size, shape in torch.randn(int(uniform(2, 12)), 4).tolist():
            x, y = middle[0] + spread * dx, middle[1] + spread * dy
            a, b = (0.005 * width * math.exp(0.6 * size + way * shape) for way in (0.4, -0.4))
            draw.ellipse((x - a, y - b, x + a, y + b), 255)
            if chance(0.15):
                draw.circle((x + a, y + a), 4 * a, outline=int(uniform(40, 120)))
    if chance(0.3):  # drops on the lens: round, pale and just the size of a small polyp
        for _ in range(int(uniform(1, 4))):
            place, level = (uniform(0, width), uniform(0, height)), min(255, uniform(40, 400))
            draw.circle(place, uniform(0.015, 0.06) * width, int(level))
    shine = pil_to_tensor(layer.filter(ImageFilter.GaussianBlur(uniform(0.4, 1.3))))
    return (image + (255 - image) * (shine / 255) * (image[0] > LIT)).byte()


def _motion_blur(image: Tensor) -> Tensor:
    _, height, width = image.shape
    angle, reach = uniform(0, math.pi), max(1, round(uniform(0.005, 0.028) * width))
    padded = v2.functional.pad(image, [reach], padding_mode="edge").short()
    total = torch.zeros_like(image, dtype=torch.int16)
    for step in range(-reach, reach + 1):
        x, y = reach + round(step * math.cos(angle)), reach + round(step * math.sin(angle))
        total += padded[:, y : y + height, x : x + width]
    return (total / (2 * reach + 1)).byte()


def _soften(image: Tensor) -> Tensor:
    size = list(image.shape[1:])
    scale = uniform(0.3, 0.8)
    return v2.functional.resize(v2.functional.resize(image, [int(scale * n) for n in size]), size)


def _compress(image: Tensor) -> Tensor:
    to_pil_image(image).save(jpeg := io.BytesIO(), "JPEG", quality=int(uniform(25, 91)))
    return pil_to_tensor(Image.open(jpeg))


def _blank_corner(image: Tensor) -> Tensor:
    """Kvasir-SEG blacks out an inset, which must not become a sign of polyps."""
    _, height, width = image.shape
    rows, columns = int(uniform(0.1, 0.3) * height), int(uniform(0.1, 0.3) * width)
    top, left = (height - rows) * chance(0.5), (width - columns) * chance(0.5)
    return v2.functional.erase(image, top, left, rows, columns, torch.zeros(()))


_EFFECTS = (
    ("light", 0.35, _uneven_light),
    ("light", 0.25, _glare),
    ("colour", 0.7, _relight),
    ("colour", 0.8, v2.ColorJitter(brightness=0.3, contrast=0.25, saturation=(0.55, 1.35))),
    ("colour", 0.25, v2.ColorJitter(hue=0.05)),
    ("blur", 0.25, _motion_blur),
    ("blur", 0.2, _soften),
    ("blur", 0.15, v2.RandomAdjustSharpness(3, p=1)),
    ("compression", 0.1, v2.GaussianNoise(sigma=0.02)),
    ("compression", 0.3, _compress),
)


def degrade(image: Tensor, without: Container[str], *, has_polyp: bool) -> Tensor:
    """uint8 [3, height, width]. Nothing moves, so the labels still hold."""
    if not has_polyp and chance(0.3):
        image = _blank_corner(image)
    for kind, probability, effect in _EFFECTS:
        if chance(probability) and kind not in without:
            image = effect(image)
    return image


QUANTILES = np.linspace(0.02, 0.98, 9)


def with_palette_of(image: Image.Image, other: Image.Image) -> Image.Image:
    """Matches each channel's levels over the lit wall. Black stays black, and glare white."""
    ours, theirs = _levels(image), _levels(other)
    if ours is None or theirs is None:
        return image
    pairs = zip(ours, theirs, strict=True)
    curves = [np.interp(range(256), [0, *old, 255], [0, *new, 255]) for old, new in pairs]
    return image.point(np.concatenate(curves).round().astype(int).tolist())


def _levels(image: Image.Image) -> NDArray[np.float64] | None:
    pixels = np.asarray(image.resize((48, 48), NEAREST)).reshape(-1, 3)
    lit = pixels[pixels[:, 0] > LIT]
    return np.quantile(lit, QUANTILES, axis=0).T if len(lit) > len(pixels) / 4 else None


def mix_styles(_stage: nn.Module, _inputs: object, features: Tensor) -> Tensor:
    """A forward hook: MixStyle (Zhou et al., 2021), on about half of a batch.

    The means and spreads of early features hold a camera's sharpness, noise and tint.
    """
    if not isinstance(features, Tensor) or features.ndim != 4:
        raise UsageError("mix_styles must name modules that give one feature map")
    variance, mean = torch.var_mean(features.detach().float(), (2, 3), keepdim=True)
    spread, draws = (variance + 1e-6).sqrt(), torch.rand_like(mean[:, :1])
    taken = (2 * draws - 1).clamp(min=0)
    gain = spread.lerp(spread.roll(1, 0), taken) / spread
    shift = mean.lerp(mean.roll(1, 0), taken) - mean * gain
    return torch.addcmul(shift.to(features.dtype), features, gain.to(features.dtype))
