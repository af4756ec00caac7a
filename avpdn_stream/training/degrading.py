"""What video and other endoscopes do to a picture: colour, light, blur, noise and compression."""

import math

import torch
from torch import Tensor
from torchvision.transforms import v2

from avpdn_stream.training.composing import chance, uniform


def _relight(image: Tensor) -> Tensor:
    """Another white balance and tone curve."""
    levels = torch.linspace(0, 1, 256) ** math.exp(uniform(-0.35, 0.35))
    curves = (levels * (torch.randn(3, 1) * 0.09).exp() * 255).clamp(0, 255).byte()
    return curves.gather(1, image.flatten(1).long()).view_as(image)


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


def _blank_corner(image: Tensor) -> Tensor:
    """Kvasir-SEG blacks out an inset, which must not become a sign of polyps."""
    _, height, width = image.shape
    rows, columns = int(uniform(0.1, 0.3) * height), int(uniform(0.1, 0.3) * width)
    top, left = (height - rows) * chance(0.5), (width - columns) * chance(0.5)
    return v2.functional.erase(image, top, left, rows, columns, torch.zeros(()))


_EFFECTS = (
    (0.7, _relight),
    (0.8, v2.ColorJitter(brightness=0.3, contrast=0.25, saturation=(0.55, 1.35))),
    (0.25, v2.ColorJitter(hue=0.05)),
    (0.25, _motion_blur),
    (0.2, _soften),
    (0.15, v2.RandomAdjustSharpness(3, p=1)),
    (0.1, v2.GaussianNoise(sigma=0.02)),
    (0.3, v2.JPEG((25, 90))),
)


def degrade(image: Tensor, *, has_polyp: bool) -> Tensor:
    """uint8 [3, height, width]. Nothing moves, so the labels still hold."""
    if not has_polyp and chance(0.3):
        image = _blank_corner(image)
    for probability, effect in _EFFECTS:
        if chance(probability):
            image = effect(image)
    return image
