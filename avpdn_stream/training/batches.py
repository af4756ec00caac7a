"""Scenes as tensors, and the stream of training batches."""

from typing import NamedTuple

import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import pil_to_tensor

from avpdn_stream.training.composing import Composer
from avpdn_stream.training.degrading import degrade
from avpdn_stream.training.material import Material
from avpdn_stream.training.randomness import seeded
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.scene import Scene
from avpdn_stream.training.teacher import Teacher


class Target(NamedTuple):
    cxcywh: Tensor  # [polyps, 4], as fractions of the picture
    labels: Tensor  # [polyps]


class Batch(NamedTuple):
    pixels: Tensor  # uint8 [batch, size, size, 3]
    masks: Tensor  # bool [batch, 1, size, size]
    targets: list[Target]
    taught: Tensor | None  # [batch, cells of P4 and P5, features]

    def to(self, device: str) -> "Batch":
        targets = [Target(*(tensor.to(device) for tensor in target)) for target in self.targets]
        taught = None if self.taught is None else self.taught.to(device)
        return Batch(self.pixels.to(device), self.masks.to(device), targets, taught)


class TrainingBatches(Dataset[Batch]):
    """One process's part of each batch. A picture depends only on the seed, step and position."""

    def __init__(
        self, material: Material, recipe: Recipe, teacher: Teacher | None, positions: range
    ) -> None:
        self.material, self.recipe = material, recipe
        self.teacher, self.positions = teacher, positions

    def __getitem__(self, step: int) -> Batch:
        architecture, without = self.recipe.architecture, self.recipe.without
        side = architecture.input_size
        pixels, masks, targets, taught = [], [], [], []
        for position in self.positions:
            with seeded(self.recipe.seed, step, position):
                scene = Composer(self._draw, without).compose(side)
                polyps = [(polyp, box) for polyp in scene.polyps if (box := polyp.box)]
                image = degrade(pil_to_tensor(scene.image), without, has_polyp=bool(polyps))
            pixels.append(image.permute(1, 2, 0))
            masks.append(torch.zeros(1, side, side, dtype=torch.bool))
            for polyp, _ in polyps:
                masks[-1] |= pil_to_tensor(polyp.mask) > 0
            xyxy = torch.tensor([box for _, box in polyps]).view(-1, 4) / side
            labels = [self.material.class_of(polyp.name) for polyp, _ in polyps]
            targets.append(Target(box_convert(xyxy, "xyxy", "cxcywh"), torch.tensor(labels).long()))
            if self.teacher:
                taught.append(self.teacher.lesson(scene.origin, architecture.level_sides[1:]))
        lessons = torch.stack(taught) if taught else None
        return Batch(torch.stack(pixels), torch.stack(masks), targets, lessons)

    def _draw(self) -> Scene:
        (example, picture), side = self.material.draw(), self.recipe.scene_side
        origin = (
            self.teacher.origin(example, side) if self.teacher else Image.new("I", (side, side))
        )
        return Scene(*picture, origin)
