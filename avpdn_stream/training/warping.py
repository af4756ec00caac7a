"""Smooth changes of a scene's shape, which leave no seam."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import Image

from avpdn_stream.training.randomness import uniform
from avpdn_stream.training.scene import Scene

TILES = 12  # across, each with a straight-edged piece of the warp


def pinch(scene: Scene) -> Scene:
    """Draws the wall in towards a polyp, which then looks far away."""
    side = scene.image.width
    centre = np.array([uniform(0.2, 0.8), uniform(0.2, 0.8)])
    if scene.polyps and (box := scene.polyps[0].box):
        if max(box[2] - box[0], box[3] - box[1]) < 0.12 * side:
            return scene
        centre = np.add(box[:2], box[2:]) / (2 * side)
    offsets = _corners(side) / side - centre
    nearness = ((offsets**2).sum(2, keepdims=True) + 0.006) / 0.3
    return _warped(scene, side * (centre + offsets * nearness ** -uniform(0.12, 0.3)))


def bend(scene: Scene) -> Scene:
    """Gives polyps and folds new outlines, as a moving wall does."""
    side, knots = scene.image.width, torch.randn(1, 2, 4, 4) * uniform(0.02, 0.055)
    shifts = F.interpolate(knots, TILES + 1, mode="bicubic", align_corners=True)[0]
    return _warped(scene, (_corners(side) + side * shifts.permute(1, 2, 0).numpy()).clip(0, side))


def _corners(side: int) -> NDArray[np.int64]:
    edges = np.linspace(0, side, TILES + 1).round().astype(int)
    return np.stack(np.meshgrid(edges, edges), 2)


def _warped(scene: Scene, sources: NDArray[np.float64]) -> Scene:
    """`sources` says where the pixel at each tile's corner comes from."""
    corners = _corners(scene.image.width)
    mesh = [
        (
            (*corners[y, x], *corners[y + 1, x + 1]),
            sources[[y, y + 1, y + 1, y], [x, x, x + 1, x + 1]].flatten().tolist(),
        )
        for y in range(TILES)
        for x in range(TILES)
    ]
    return scene.moved(
        lambda layer, kind: layer.transform(layer.size, Image.Transform.MESH, mesh, kind)
    )
