"""DINOv2's view of each training picture, for the network to imitate.

The teacher sees each picture once, undisturbed. A scene remembers where its pixels came from, so
those features follow any crop, warp or paste, and cost a step almost nothing.
"""

from collections.abc import Sequence

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor
from torchvision.transforms.v2.functional import normalize, pil_to_tensor
from tqdm import tqdm

from avpdn_stream.datasets.clip import Example
from avpdn_stream.training.scene import BILINEAR, NEAREST, load_picture

MODEL = "vit_small_patch14_dinov2.lvd142m"
PATCH, CELLS = 14, 20  # pixels across a cell, and cells across a picture
FEATURES = 128  # principal components kept
MAX_FRAMES = 10_000  # their features take 4 GB while they are reduced


@torch.no_grad()
def look_at(examples: Sequence[Example], side: int, device: str) -> list[Tensor]:
    """[CELLS ** 2, width] for each."""
    model = timm.create_model(MODEL, pretrained=True, img_size=PATCH * CELLS).to(device).eval()
    seen = []
    for example in tqdm(examples, "teacher", leave=False, disable=None, unit=" frames"):
        image = load_picture(example, side)[0].resize((PATCH * CELLS,) * 2, BILINEAR)
        pixels = normalize(pil_to_tensor(image) / 255, IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD)
        tokens = model.forward_features(pixels[None].to(device))  # type: ignore[operator]
        seen.append(tokens[0, -(CELLS**2) :].half().cpu())
    return seen


class Teacher:
    def __init__(self, examples: Sequence[Example], seen: Sequence[Tensor]) -> None:
        self._first_row = {example: 1 + n * CELLS**2 for n, example in enumerate(examples)}
        sample = torch.cat([cells[n % 7 :: 7] for n, cells in enumerate(seen)]).float()
        mean = sample.mean(0)
        variances, directions = torch.linalg.eigh(sample.T.cov())
        # Half-way to whitening, or the black corners would outweigh all tissue.
        reduce = (directions * variances.clamp(min=1e-6) ** -0.25)[:, -FEATURES:]
        rows = [F.normalize((cells.float() - mean) @ reduce).half() for cells in seen]
        self._table = torch.cat([rows[0].new_zeros(1, FEATURES), *rows])

    def origin(self, example: Example, side: int) -> Image.Image:
        rows = self._first_row[example] + np.arange(CELLS**2, dtype=np.int32)
        return Image.fromarray(rows.reshape(CELLS, CELLS)).resize((side, side), NEAREST)

    def lesson(self, origin: Image.Image, sides: Sequence[int]) -> Tensor:
        """[cells, FEATURES] for levels with those sides. Zero where no picture was."""
        rows = torch.from_numpy(np.array(origin.resize((2 * sides[0],) * 2, NEAREST)))
        features = self._table[rows].permute(2, 0, 1).float()
        return torch.cat([F.adaptive_avg_pool2d(features, n).flatten(1).T for n in sides])
