"""Makes new scenes from old: other views, mosaics and pasted polyps.

The stills show large, well-framed polyps, and the polyp-free frames come from other endoscopes.
These scenes add small, off-centre polyps, polyps in the other endoscopes' pictures, and polyp-free
views from the stills' own.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
from torchvision.transforms import v2

from avpdn_stream.training.randomness import chance, uniform
from avpdn_stream.training.restyling import with_palette_of
from avpdn_stream.training.scene import LIT, Scene
from avpdn_stream.training.warping import bend, pinch

Window = tuple[int, int, int, int]  # xyxy


@dataclass(frozen=True)
class Composer:
    draw: Callable[[], Scene]
    without: Container[str]

    def compose(self, side: int) -> Scene:
        scene = self._mosaic(side) if self._uses("mosaic", 0.15) else self._view(side, side)
        if self._uses("paste", 0.3):
            for _ in range(int(uniform(1, 3))):
                self._paste(scene, polyp=True)
            # Seams around plain tissue too, or a seam would be enough to call something a polyp.
            for _ in range(int(uniform(0, 3))):
                self._paste(scene, polyp=False)
        return scene

    def _uses(self, kind: str, probability: float) -> bool:
        return kind not in self.without and chance(probability)

    def _view(self, width: int, height: int) -> Scene:
        scene = self.draw()
        if self._uses("pinch", 0.3):
            scene = pinch(scene)
        elif self._uses("bend", 0.45):
            scene = bend(scene)
        if self._uses("palette", 0.45):
            scene = scene._replace(image=with_palette_of(scene.image, self.draw().image))
        window = (0, 0, *scene.image.size)
        if self._uses("polyp-free crop", 0.1):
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
            scene = scene.moved(lambda layer, kind: v2.functional.affine(layer, *pose, int(kind)))
        return scene

    def _mosaic(self, side: int) -> Scene:
        mosaic = Scene.blank(side)
        x, y = (int(uniform(0.38, 0.62) * side) for _ in range(2))
        for left, right in ((0, x), (x, side)):
            for top, bottom in ((0, y), (y, side)):
                mosaic.lay(self._view(right - left, bottom - top), (left, top), None)
        return mosaic

    def _paste(self, scene: Scene, *, polyp: bool) -> None:
        """Blends in a small polyp, or plain tissue in a polyp's shape, lit like its new place."""
        donor, full = self.draw(), scene.image.width
        if len(donor.polyps) != 1 or (outline := donor.polyps[0].box) is None:
            return
        x1, y1, x2, y2 = outline
        extent = max(x2 - x1, y2 - y1)
        reach = int(0.75 * extent)
        if extent > 0.65 * donor.image.width or min(x1, y1, donor.image.width - max(x2, y2)) < 4:
            return  # cut off by its picture's edge, or with too little tissue around it
        x, y = (x1 + x2) // 2, (y1 + y2) // 2
        side = int(full * math.exp(uniform(math.log(0.11), math.log(0.45))))
        patch = _cut(donor, (x - reach, y - reach, x + reach, y + reach), side, side)
        place, shape = _polyp_free_window(scene, (side + 0.5) / full), patch.polyps[0].mask
        if place is None:
            return
        if not polyp:
            other = self.draw()
            if (window := _polyp_free_window(other, uniform(0.2, 0.45))) is None:
                return
            patch = _cut(other, window, side, side)
        source, target = np.asarray(patch.image, "f4"), np.asarray(scene.image.crop(place), "f4")
        lit = source[..., 0] > 25
        around = (np.asarray(shape) == 0) & lit
        if around.sum() < 10:
            return
        gain = (target[around].mean(0) + 4) / (source[around].mean(0) + 4)
        spread = np.asarray(shape.filter(ImageFilter.GaussianBlur(side * uniform(0.03, 0.07))))
        opacity = Image.fromarray(2 * spread.clip(0, 127) * lit)
        relit = Image.fromarray((source * gain).clip(0, 255).astype(np.uint8))
        scene.lay(patch._replace(image=relit), place[:2], opacity)


def _cut(scene: Scene, window: Window, width: int, height: int) -> Scene:
    """A window of the scene, flipped and turned at random."""
    scene = scene.moved(lambda layer, _: layer.crop(window))
    if chance(7 / 8):
        turn = Image.Transpose(int(uniform(0, 7)))
        scene = scene.moved(lambda layer, _: layer.transpose(turn))
    return scene.moved(lambda layer, kind: layer.resize((width, height), kind))


def _polyp_free_window(scene: Scene, share: float) -> Window | None:
    """A lit square with that share of the scene's side and no polyp in it, if one turns up."""
    full = scene.image.width
    side = max(4, int(share * full))
    for _ in range(10):
        left, top = int(uniform(0, full - side)), int(uniform(0, full - side))
        window = (left, top, left + side, top + side)
        if not any(polyp.mask.crop(window).getbbox() for polyp in scene.polyps):
            red = np.asarray(scene.image.crop(window))[..., 0]
            if (red > LIT).mean() > 0.9:
                return window
    return None
