"""The stream of training batches."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Self

import torch
from PIL import Image
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset
from torchvision.ops import box_convert
from torchvision.transforms.v2.functional import pil_to_tensor

from avpdn_stream.model.architecture import SCENES
from avpdn_stream.training.augment import scenes
from avpdn_stream.training.augment.compose import Composer
from avpdn_stream.training.augment.photometric import degrade
from avpdn_stream.training.augment.sample import Polyp, Sample, chance, seeded
from avpdn_stream.training.data import TrainingSet
from avpdn_stream.training.distillation import Teacher
from avpdn_stream.training.recipe import Recipe

BLANKS_PER_PHOTOGRAPH = 0.3


@dataclass(frozen=True)
class Batch:
    """Boxes are cxcywh, as fractions of the picture, and are padded with zeros."""

    pixels: Tensor  # uint8 [batch, size, size, 3]
    masks: Tensor  # bool [batch, 2, size, size]: the polyps, and the ignored regions
    boxes: Tensor  # [batch, slots, 4]: the ground truth
    labels: Tensor  # [batch, slots]
    counts: Sequence[int]  # The number of true boxes in each picture, which stays on the host.
    ignored_boxes: Tensor  # [batch, slots, 4]: crowd and difficult labels
    scenes: Tensor  # [batch]
    teacher_features: Tensor | None = None  # [batch, cells of P4 and P5, features]

    def to(self, device: str) -> Self:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        moved = {name: v.to(device) for name, v in values.items() if isinstance(v, Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]


class TrainingBatches(Dataset[Batch]):
    """One process's part of each batch. A picture depends only on the seed, step and position."""

    def __init__(
        self, data: TrainingSet, recipe: Recipe, teacher: Teacher | None, positions: range
    ) -> None:
        self.data, self.recipe = data, recipe
        self.teacher, self.positions = teacher, positions

    def __getitem__(self, step: int) -> Batch:
        architecture = self.recipe.architecture
        side = architecture.input_size
        pixels, masks, true, ignored, scene_numbers, features = [], [], [], [], [], []
        for position in self.positions:
            with seeded(self.recipe.seed, step, position):
                scene, sample = self._compose(side)
                polyps = [polyp for polyp in sample.polyps if polyp.box]
                image = pil_to_tensor(sample.image)
                image = degrade(image, self.recipe.without, has_polyp=bool(polyps))
            pixels.append(image.permute(1, 2, 0))
            masks.append(torch.zeros(2, side, side, dtype=torch.bool))
            for polyp in polyps:
                masks[-1][int(polyp.ignored)] |= pil_to_tensor(polyp.mask)[0] > 0
            true.append([polyp for polyp in polyps if not polyp.ignored])
            ignored.append([polyp for polyp in polyps if polyp.ignored])
            scene_numbers.append(SCENES.index(scene))
            if self.teacher:
                features.append(self.teacher.features(sample.origin, architecture.level_sides[1:]))
        labels = [torch.tensor([self.data.class_of(p.name) for p in each]).long() for each in true]
        return Batch(
            torch.stack(pixels),
            torch.stack(masks),
            _padded_boxes(true, side),
            _padded(labels),
            list(map(len, true)),
            _padded_boxes(ignored, side),
            torch.tensor(scene_numbers),
            torch.stack(features) if features else None,
        )

    def _compose(self, side: int) -> tuple[str, Sample]:
        without, outside = self.recipe.without, self.data.share_outside
        if outside and chance(outside):
            room = Composer(partial(self._draw, "outside"), without).room(side)
            return "outside", scenes.on_screen(scenes.as_room(room), opening=0.65)
        if outside and chance(outside * BLANKS_PER_PHOTOGRAPH):
            return "blank", scenes.blank_screen(side)
        sample = Composer(partial(self._draw, "inside"), without).compose(side)
        if "procedure" not in without:
            sample = scenes.on_screen(scenes.as_examined(sample), opening=0.15)
        return "inside", sample

    def _draw(self, scene: str) -> Sample:
        (example, picture), side = self.data.draw(scene), self.recipe.sample_side
        if self.teacher and scene == "inside":
            return Sample(*picture, self.teacher.origin(example, side))
        return Sample(*picture, Image.new("I", (side, side)))


def _padded(rows: list[Tensor]) -> Tensor:
    """There is always at least one slot, so that no reduction is over nothing."""
    return pad_sequence([*rows, rows[0].new_zeros(1, *rows[0].shape[1:])], batch_first=True)[:-1]


def _padded_boxes(pictures: list[list[Polyp]], side: int) -> Tensor:
    xyxy = [torch.tensor([polyp.box for polyp in each]).view(-1, 4) / side for each in pictures]
    return box_convert(_padded(xyxy), "xyxy", "cxcywh")
