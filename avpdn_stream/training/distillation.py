"""DINOv2's view of each training picture, for the network to imitate.

The teacher sees each picture once, undisturbed. A sample remembers where its pixels came from, so
those features follow any crop, warp or paste, and cost a step almost nothing.
"""

from collections.abc import Sequence

import numpy as np
import timm
import torch
import torch.nn.functional as F
from PIL import Image
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn
from torchvision.transforms.v2.functional import normalize, pil_to_tensor
from tqdm import tqdm

from avpdn_stream.core.errors import UsageError
from avpdn_stream.datasets.clip import Example
from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.decoder import Decoder
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.network import Encoded
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights
from avpdn_stream.training.augment.sample import BILINEAR, NEAREST, load_picture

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

    def features(self, origin: Image.Image, sides: Sequence[int]) -> Tensor:
        """[cells, FEATURES] for levels with those sides. Zero where no picture was."""
        rows = torch.from_numpy(np.array(origin.resize((2 * sides[0],) * 2, NEAREST)))
        features = self._table[rows].permute(2, 0, 1).float()
        return torch.cat([F.adaptive_avg_pool2d(features, n).flatten(1).T for n in sides])


class WeightsTeacher(nn.Module):
    """Distils other AVPDN weights, which see the same augmented batch as the student.

    The student learns the teacher's encoder features, its score for each cell, and its scene.
    """

    def __init__(self, weights: Weights, student: Architecture) -> None:
        super().__init__()
        teacher = weights.info.architecture
        if teacher.input_size != student.input_size:
            raise UsageError(f"{weights.path}: a teacher needs the student's input size")
        # Held in a tuple, it is neither trained nor saved in checkpoints.
        self._step = (Step(fuse(load_network(weights)), weights.info).requires_grad_(False),)
        self.probe = nn.Linear(student.width, teacher.width)

    def forward(self, decoder: Decoder, encoded: Encoded, pixels: Tensor) -> Tensor:
        (step,) = self._step
        if step.normalise.scale.device != pixels.device:
            step.to(pixels.device)
        with torch.no_grad():
            wanted = step.network.encode(step.normalise(pixels))
            scores = step.network.decoder.score_cells(wanted.memory)[1].float().amax(2).sigmoid()
        # Most cells are plain wall. Those that the teacher finds likely count for more.
        attention = 1 + 20 * scores
        alike = F.cosine_similarity(self.probe(encoded.memory).float(), wanted.memory.float(), 2)
        loss = ((1 - alike) * attention).sum() / attention.sum()
        logits = decoder.score_cells(encoded.memory)[1].float().amax(2)
        focus = (logits.detach().sigmoid() - scores).abs()
        cells = F.binary_cross_entropy_with_logits(logits, scores, focus, reduction="sum")
        loss = loss + 0.1 * cells / len(pixels)
        if encoded.scene_logits is not None and wanted.scene_logits is not None:
            scenes = wanted.scene_logits.float().softmax(1)
            loss = loss + 0.2 * F.cross_entropy(encoded.scene_logits.float(), scenes)
        return loss
