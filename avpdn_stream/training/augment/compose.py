"""Makes new samples from old: other views, mosaics and pasted polyps.

The stills show large, well-framed polyps, and the polyp-free frames come from other endoscopes.
These samples add small, off-centre polyps, polyps in the other endoscopes' pictures, and polyp-free
views from the stills' own.
"""

import math
from collections.abc import Callable, Container
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageFilter
from torchvision.transforms import v2

from avpdn_stream.training.augment.geometric import bend, pinch
from avpdn_stream.training.augment.photometric import with_palette_of
from avpdn_stream.training.augment.sample import LIT, Sample, chance, uniform

Window = tuple[int, int, int, int]  # xyxy


@dataclass(frozen=True)
class Composer:
    draw: Callable[[], Sample]
    without: Container[str]

    def compose(self, side: int) -> Sample:
        sample = self._mosaic(side) if self._uses("mosaic", 0.15) else self._view(side, side)
        if self._uses("paste", 0.3):
            for _ in range(int(uniform(1, 3))):
                self._paste(sample, polyp=True)
            # Seams around plain tissue too, or a seam would be enough to call something a polyp.
            for _ in range(int(uniform(0, 3))):
                self._paste(sample, polyp=False)
        return sample

    def room(self, side: int) -> Sample:
        """A photograph as an endoscope outside the body would see it: near, warped and soft."""
        sample = self.draw()
        if chance(0.6):
            sample = (bend if chance(0.4) else pinch)(sample)
        window = _random_window(sample, 0.15) if chance(0.6) else (0, 0, *sample.image.size)
        return _cut(sample, window, side, side)

    def _uses(self, kind: str, probability: float) -> bool:
        return kind not in self.without and chance(probability)

    def _view(self, width: int, height: int) -> Sample:
        sample = self.draw()
        if self._uses("pinch", 0.3):
            sample = pinch(sample)
        elif self._uses("bend", 0.45):
            sample = bend(sample)
        if self._uses("palette", 0.45):
            sample = sample._replace(image=with_palette_of(sample.image, self.draw().image))
        window = (0, 0, *sample.image.size)
        if self._uses("polyp-free crop", 0.13):
            window = _polyp_free_window(sample, uniform(0.35, 0.7)) or window
        elif chance(0.6):
            window = _random_window(sample, 0.35)
        sample = _cut(sample, window, width, height)
        if chance(0.25):
            angle, shift = uniform(-45, 45), [int(uniform(-0.2, 0.2) * n) for n in (width, height)]
            pose = (angle, shift, uniform(0.7, 1.1), [0.0, 0.0])
            sample = sample.moved(lambda layer, kind: v2.functional.affine(layer, *pose, int(kind)))
        return sample

    def _mosaic(self, side: int) -> Sample:
        mosaic = Sample.blank(side)
        x, y = (int(uniform(0.38, 0.62) * side) for _ in range(2))
        for left, right in ((0, x), (x, side)):
            for top, bottom in ((0, y), (y, side)):
                mosaic.lay(self._view(right - left, bottom - top), (left, top), None)
        return mosaic

    def _paste(self, sample: Sample, *, polyp: bool) -> None:
        """Blends in a small polyp, or plain tissue in a polyp's shape, lit like its new place."""
        donor, full = self.draw(), sample.image.width
        if [p.ignored for p in donor.polyps] != [False] or not (outline := donor.polyps[0].box):
            return
        x1, y1, x2, y2 = outline
        extent = max(x2 - x1, y2 - y1)
        reach = int(0.75 * extent)
        if extent > 0.65 * donor.image.width or min(x1, y1, donor.image.width - max(x2, y2)) < 4:
            return  # cut off by its picture's edge, or with too little tissue around it
        x, y = (x1 + x2) // 2, (y1 + y2) // 2
        side = int(full * math.exp(uniform(math.log(0.11), math.log(0.45))))
        patch = _cut(donor, (x - reach, y - reach, x + reach, y + reach), side, side)
        place, shape = _polyp_free_window(sample, (side + 0.5) / full), patch.polyps[0].mask
        if place is None:
            return
        if not polyp:
            other = self.draw()
            if (window := _polyp_free_window(other, uniform(0.2, 0.45))) is None:
                return
            patch = _cut(other, window, side, side)
        source, target = np.asarray(patch.image, "f4"), np.asarray(sample.image.crop(place), "f4")
        lit = source[..., 0] > 25
        around = (np.asarray(shape) == 0) & lit
        if around.sum() < 10:
            return
        gain = (target[around].mean(0) + 4) / (source[around].mean(0) + 4)
        spread = np.asarray(shape.filter(ImageFilter.GaussianBlur(side * uniform(0.03, 0.07))))
        opacity = Image.fromarray(2 * spread.clip(0, 127) * lit)
        relit = Image.fromarray((source * gain).clip(0, 255).astype(np.uint8))
        if self._uses("flat", 0.3):  # The wall shows through, as it does through a flat polyp.
            relit = Image.blend(relit, sample.image.crop(place), uniform(0.15, 0.4))
        sample.lay(patch._replace(image=relit), place[:2], opacity)


def _random_window(sample: Sample, least_share: float) -> Window:
    top, left, rows, columns = v2.RandomResizedCrop.get_params(
        sample.image, [least_share, 1.0], [0.75, 1.33]
    )
    return left, top, left + columns, top + rows


def _cut(sample: Sample, window: Window, width: int, height: int) -> Sample:
    """A window of the sample, flipped and turned at random."""
    sample = sample.moved(lambda layer, _: layer.crop(window))
    if chance(7 / 8):
        turn = Image.Transpose(int(uniform(0, 7)))
        sample = sample.moved(lambda layer, _: layer.transpose(turn))
    return sample.resized(width, height)


def _polyp_free_window(sample: Sample, share: float) -> Window | None:
    """A lit square with that share of the sample's side and no polyp in it, if one turns up."""
    full = sample.image.width
    side = max(4, int(share * full))
    for _ in range(10):
        left, top = int(uniform(0, full - side)), int(uniform(0, full - side))
        window = (left, top, left + side, top + side)
        if not any(polyp.mask.crop(window).getbbox() for polyp in sample.polyps):
            red = np.asarray(sample.image.crop(window))[..., 0]
            if (red > LIT).mean() > 0.9:
                return window
    return None
