"""Scenes as tensors, and the stream of training batches."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.ops import box_convert, masks_to_boxes
from torchvision.transforms.v2.functional import pil_to_tensor

from avpdn_stream.training.composing import compose
from avpdn_stream.training.datasets import Example, Scene, load_scene
from avpdn_stream.training.degrading import degrade
from avpdn_stream.training.recipe import Recipe

MIN_PIXELS = 16  # less of a polyp than this, left by a crop, gets no box


class Target(NamedTuple):
    cxcywh: Tensor  # [polyps, 4], as fractions of the picture
    labels: Tensor  # [polyps]


class Batch(NamedTuple):
    pixels: Tensor  # uint8 [batch, size, size, 3]
    masks: Tensor  # bool [batch, 1, size, size]
    targets: list[Target]

    def to(self, device: str) -> "Batch":
        targets = [Target(*(tensor.to(device) for tensor in target)) for target in self.targets]
        return Batch(self.pixels.to(device), self.masks.to(device), targets)


def instance_boxes(instances: Tensor) -> Tensor:
    """xyxy in pixels, [polyps, 4], for instance numbers [1, height, width]."""
    numbers = (instances.flatten().bincount()[1:] >= MIN_PIXELS).nonzero() + 1
    return masks_to_boxes(instances == numbers[..., None].byte()) + torch.tensor([0, 0, 1, 1])


def degraded_batch(scenes: Sequence[Scene]) -> Batch:
    instances = torch.stack([pil_to_tensor(scene.instances) for scene in scenes])
    pixels, targets = [], []
    for scene, numbers in zip(scenes, instances, strict=True):
        cxcywh = box_convert(instance_boxes(numbers) / scene.image.width, "xyxy", "cxcywh")
        targets.append(Target(cxcywh, torch.zeros(len(cxcywh), dtype=torch.long)))
        image = degrade(pil_to_tensor(scene.image), has_polyp=len(cxcywh) > 0)
        pixels.append(image.permute(1, 2, 0))
    return Batch(torch.stack(pixels), instances > 0, targets)


class TrainingBatches(Dataset[Batch]):
    """Batch number `step` depends only on the recipe's seed, whichever process makes it."""

    def __init__(self, data_sets: Sequence[list[Example]], recipe: Recipe) -> None:
        self.data_sets, self.recipe = data_sets, recipe
        self.shares = torch.tensor([entry.share for entry in recipe.data], dtype=torch.float)

    def __len__(self) -> int:
        return self.recipe.steps

    def __getitem__(self, step: int) -> Batch:
        side = self.recipe.architecture.input_size
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.recipe.seed * 10_000_019 + step)
            return degraded_batch(
                [compose(self._draw, side) for _ in range(self.recipe.batch_size)]
            )

    def _draw(self) -> Scene:
        examples = self.data_sets[int(self.shares.multinomial(1))]
        example = examples[int(torch.randint(len(examples), ()))]
        # Larger than the input where the sources allow, so that crops keep their detail.
        return load_scene(example, max(384, self.recipe.architecture.input_size))
