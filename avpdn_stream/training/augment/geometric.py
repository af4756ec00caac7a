"""Smooth changes of a sample's shape, which leave no seam."""

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from avpdn_stream.training.augment.sample import NEAREST, Sample, uniform

TILES = 12  # across, each with a straight-edged piece of the warp


def pinch(sample: Sample) -> Sample:
    """Draws the wall in towards a polyp, which then looks far away."""
    side = sample.image.width
    centre = np.array([uniform(0.2, 0.8), uniform(0.2, 0.8)])
    if sample.polyps and (box := sample.polyps[0].box):
        if max(box[2] - box[0], box[3] - box[1]) < 0.12 * side:
            return sample
        centre = np.add(box[:2], box[2:]) / (2 * side)
    offsets = _corners(side) / side - centre
    nearness = ((offsets**2).sum(2, keepdims=True) + 0.006) / 0.3
    return _warped(sample, side * (centre + offsets * nearness ** -uniform(0.12, 0.3)))


def bend(sample: Sample) -> Sample:
    """Gives polyps and folds new outlines, as a moving wall does."""
    side, knots = sample.image.width, torch.randn(1, 2, 4, 4) * uniform(0.02, 0.055)
    shifts = F.interpolate(knots, TILES + 1, mode="bicubic", align_corners=True)[0]
    return _warped(sample, (_corners(side) + side * shifts.permute(1, 2, 0).numpy()).clip(0, side))


def _corners(side: int) -> NDArray[np.int64]:
    edges = np.linspace(0, side, TILES + 1).round().astype(int)
    return np.stack(np.meshgrid(edges, edges), 2)


def _warped(sample: Sample, sources: NDArray[np.float64]) -> Sample:
    """`sources` says where the pixel at each tile's corner comes from."""
    side = sample.image.width
    # Resizing by this much puts the outer corners on the centres of the outer pixels.
    margin = side // (2 * TILES)
    places = cv2.resize((sources - 0.5).astype(np.float32), (side + 2 * margin,) * 2)
    x, y = cv2.split(places[margin:-margin, margin:-margin])

    def warp(layer: Image.Image, kind: Image.Resampling) -> Image.Image:
        sampling = cv2.INTER_NEAREST if kind == NEAREST else cv2.INTER_LINEAR
        return Image.fromarray(cv2.remap(np.asarray(layer), x, y, sampling))

    return sample.moved(warp)
