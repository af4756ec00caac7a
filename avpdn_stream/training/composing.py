"""Makes new scenes from old: other views, mosaics and pasted polyps.

The stills show large, well-framed polyps, and the polyp-free frames come from other endoscopes.
These scenes add small, off-centre polyps, polyps in the other endoscopes' pictures, and polyp-free
views from the stills' own. Randomness is torch's, as in torchvision.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from PIL import Image, ImageFilter
from torchvision.transforms import InterpolationMode, v2

from avpdn_stream.training.datasets import Scene

Draw = Callable[[], Scene]
Window = tuple[int, int, int, int]  # xyxy


def uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def chance(probability: float) -> bool:
    return uniform(0, 1) < probability


def compose(draw: Draw, side: int) -> Scene:
    scene = _mosaic(draw, side) if chance(0.2) else _view(draw(), side, side)
    if chance(0.35):
        for _ in range(int(uniform(1, 3))):
            _paste(scene, draw, polyp=True)
        # Seams around plain tissue too, or a seam would be enough to call something a polyp.
        for _ in range(int(uniform(0, 3))):
            _paste(scene, draw, polyp=False)
    return scene


def _view(scene: Scene, width: int, height: int) -> Scene:
    window = (0, 0, *scene.image.size)
    if chance(0.1):
        window = _polyp_free_window(scene, uniform(0.35, 0.6)) or window
    elif chance(0.6):
        top, left, rows, columns = v2.RandomResizedCrop.get_params(
            scene.image, [0.35, 1.0], [0.75, 1.33]
        )
        window = (left, top, left + columns, top + rows)
    scene = _cut(scene, window, width, height)
    if chance(0.25):
        angle, shift = uniform(-45, 45), [int(uniform(-0.2, 0.2) * n) for n in (width, height)]
        pose = (angle, shift, uniform(0.7, 1.1), [0.0, 0.0])
        scene = Scene(
            v2.functional.affine(scene.image, *pose, InterpolationMode.BILINEAR),
            v2.functional.affine(scene.instances, *pose, InterpolationMode.NEAREST),
        )
    return scene


def _cut(scene: Scene, window: Window, width: int, height: int) -> Scene:
    """A window of the scene, flipped and turned at random."""
    scene = Scene(*(layer.crop(window) for layer in scene))
    if chance(7 / 8):
        turn = Image.Transpose(int(uniform(0, 7)))
        scene = Scene(*(layer.transpose(turn) for layer in scene))
    return Scene(
        scene.image.resize((width, height), Image.Resampling.BILINEAR),
        scene.instances.resize((width, height), Image.Resampling.NEAREST),
    )


def _polyp_free_window(scene: Scene, share: float) -> Window | None:
    """A lit square with that share of the scene's side and no polyp in it, if one turns up."""
    full = scene.image.width
    side = max(4, int(share * full))
    for _ in range(10):
        left, top = int(uniform(0, full - side)), int(uniform(0, full - side))
        window = (left, top, left + side, top + side)
        if scene.instances.crop(window).getbbox() is None:
            red = np.asarray(scene.image.crop(window))[..., 0]
            if (red > 35).mean() > 0.9:
                return window
    return None


def _mosaic(draw: Draw, side: int) -> Scene:
    mosaic = Scene(Image.new("RGB", (side, side)), Image.new("L", (side, side)))
    x, y = (int(uniform(0.38, 0.62) * side) for _ in range(2))
    for left, right in ((0, x), (x, side)):
        for top, bottom in ((0, y), (y, side)):
            tile = _view(draw(), right - left, bottom - top)
            mosaic.image.paste(tile.image, (left, top))
            _add_instances(mosaic, tile.instances, left, top)
    return mosaic


def _add_instances(scene: Scene, instances: Image.Image, left: int, top: int) -> None:
    numbers = np.asarray(instances)
    renumbered = np.where(numbers > 0, numbers + np.asarray(scene.instances).max(), 0)
    scene.instances.paste(Image.fromarray(renumbered), (left, top))


def _paste(scene: Scene, draw: Draw, *, polyp: bool) -> None:
    """Blends in a small polyp, or plain tissue in a polyp's shape, lit like its new place."""
    donor, full = draw(), scene.image.width
    if (outline := donor.instances.getbbox()) is None:
        return
    x1, y1, x2, y2 = outline
    extent = max(x2 - x1, y2 - y1)
    reach = int(0.75 * extent)
    if extent > 0.65 * donor.image.width or min(x1, y1, donor.image.width - max(x2, y2)) < 4:
        return  # cut off by its picture's edge, or with too little tissue around it
    x, y = (x1 + x2) // 2, (y1 + y2) // 2
    side = int(full * math.exp(uniform(math.log(0.11), math.log(0.45))))
    patch = _cut(donor, (x - reach, y - reach, x + reach, y + reach), side, side)
    place = _polyp_free_window(scene, (side + 0.5) / full)
    if place is None:
        return
    shape = patch.instances.point(lambda number: 255 * (number > 0))
    if not polyp:
        other = draw()
        if (window := _polyp_free_window(other, uniform(0.2, 0.45))) is None:
            return
        patch = _cut(other, window, side, side)
    source, target = np.asarray(patch.image, "f4"), np.asarray(scene.image.crop(place), "f4")
    lit = source[..., 0] > 25
    around = (np.asarray(shape) == 0) & lit
    if around.sum() < 10:
        return
    gain = (target[around].mean(0) + 4) / (source[around].mean(0) + 4)
    spread = np.asarray(shape.filter(ImageFilter.GaussianBlur(side * uniform(0.03, 0.07))), "f4")
    opacity = ((spread / 128).clip(0, 1) * lit)[..., None]
    blended = opacity * (source * gain).clip(0, 255) + (1 - opacity) * target
    scene.image.paste(Image.fromarray(blended.astype(np.uint8)), place)
    _add_instances(scene, patch.instances, *place[:2])
