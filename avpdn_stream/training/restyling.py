"""Gives a picture another's look, so that the endoscope it came from tells nothing about polyps."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from avpdn_stream.errors import UsageError
from avpdn_stream.training.scene import LIT, NEAREST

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
