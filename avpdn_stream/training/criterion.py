"""The loss: L1 and GIoU (eq. 1-4), with RT-DETR's IoU-aware (varifocal) classification loss.

Our additions give a small data set more to learn from, and cost nothing in a run. The encoder's
loss covers every cell, probes learn the masks and a teacher's features, and each picture's most
confident false positive is mined as a hard negative.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avpdn_stream.model.decoder import Decoder, Prediction
from avpdn_stream.model.layers import mlp
from avpdn_stream.model.network import Encoded
from avpdn_stream.training.batches import Batch
from avpdn_stream.training.distillation import FEATURES
from avpdn_stream.training.matcher import (
    Pairs,
    box_overlaps,
    hungarian_pairs,
    make_noised_queries,
    matching_cost,
)
from avpdn_stream.training.recipe import Recipe

IGNORED_SHARE = 0.5  # A query with this much of its box in an ignored label is not penalised.
NEGATIVE_IOU = 0.1  # A query that overlaps a true box by more is misplaced, not a hard negative.


class Criterion(nn.Module):
    def __init__(self, recipe: Recipe, classes: int) -> None:
        super().__init__()
        self.recipe, self.classes = recipe, classes
        width = recipe.architecture.width
        self.mask_probe = nn.Linear(width, 1)
        self.teacher_probe = mlp(width, 2 * width, FEATURES) if recipe.teacher_weight else None

    def forward(self, decoder: Decoder, encoded: Encoded, batch: Batch) -> Tensor:
        recipe, memory = self.recipe, encoded.memory
        noised, noised_pairs = make_noised_queries(
            batch, budget=recipe.denoising_queries, classes=self.classes, selected=decoder.queries
        )
        cells, *layers = decoder(memory, noised)
        total = recipe.mask_weight * self.mask_loss(memory, batch.masks)
        if self.teacher_probe is not None and batch.teacher_features is not None:
            guess = self.teacher_probe(memory[:, -batch.teacher_features.shape[1] :]).float()
            agreement = (F.normalize(guess, dim=2) * batch.teacher_features).sum(2).mean()
            total = total + recipe.teacher_weight * (1 - agreement)
        with torch.autocast(memory.device.type, enabled=False):
            if encoded.scene_logits is not None and recipe.learns_scene:
                scene_logits = encoded.scene_logits.float()
                total = total + F.cross_entropy(scene_logits, batch.scenes, label_smoothing=0.01)
            split = noised.labels.shape[1]
            denoised = [Prediction(*(part[:, :split] for part in layer)) for layer in layers]
            selected = [Prediction(*(part[:, split:] for part in layer)) for layer in layers]
            total = total + self.set_losses([cells, *selected], denoised, noised_pairs, batch)
            if recipe.hard_negative_weight:
                total = total + recipe.hard_negative_weight * _hard_negatives(selected[-1], batch)
        return total

    def set_losses(
        self,
        matched: Sequence[Prediction],
        denoised: Sequence[Prediction],
        noised_pairs: Pairs,
        batch: Batch,
    ) -> Tensor:
        """The sum, over the sets of queries, of each set's loss divided by its number of pairs.

        The sets are joined into one tensor, so the operations do not grow with layers or pictures.
        """
        recipe, sets = self.recipe, [*matched, *denoised]
        logits, cxcywh = (torch.cat(parts, 1).float() for parts in zip(*sets, strict=True))
        sizes = [each.logits.shape[1] for each in sets]
        starts = np.cumsum([0, *sizes])
        cost = matching_cost(logits, cxcywh, batch, recipe.l1_weight, recipe.giou_weight)
        pairs = [hungarian_pairs(c, batch) for c in np.split(cost, starts[1:], 1)[: len(matched)]]
        pairs += [noised_pairs] * len(denoised)
        joined = np.hstack([p + np.array([[0], [n], [0]]) for p, n in zip(pairs, starts)])  # noqa: B905
        shares = np.repeat([1 / max(1, each.shape[1]) for each in pairs], sizes).astype(np.float32)
        rows, queries, slots = torch.from_numpy(joined).to(logits.device, non_blocking=True)
        share = torch.from_numpy(shares).to(logits.device, non_blocking=True)

        found, true = cxcywh[rows, queries], batch.boxes[rows, slots]
        iou, giou, _ = box_overlaps(found, true)
        box_loss = recipe.l1_weight * (found - true).abs().sum(1) + recipe.giou_weight * (1 - giou)
        wanted = torch.zeros_like(logits)
        weight = 0.75 * logits.detach().sigmoid() ** 2 * _counts(cxcywh, batch)[..., None]
        positives = rows, queries, batch.labels[rows, slots]
        wanted[positives] = weight[positives] = iou.detach() ** recipe.iou_power
        varifocal = F.binary_cross_entropy_with_logits(
            logits, wanted, weight * share[:, None], reduction="sum"
        )
        return varifocal + (box_loss * share[queries]).sum()

    def mask_loss(self, memory: Tensor, masks: Tensor) -> Tensor:
        sides = self.recipe.architecture.level_sides
        logits = self.mask_probe(memory)[..., 0].float()
        levels = [F.adaptive_avg_pool2d(masks.float(), side).flatten(2) for side in sides]
        cover, ignored = torch.cat(levels, 2).unbind(1)
        guess = logits.sigmoid() * (1 - ignored)
        dice = 1 - (2 * (guess * cover).sum(1) + 1) / (guess.sum(1) + cover.sum(1) + 1)
        return F.binary_cross_entropy_with_logits(logits, cover, 1 - ignored) + dice.mean()


def _counts(cxcywh: Tensor, batch: Batch) -> Tensor:
    """Whether each query lies clear of the ignored labels: [batch, queries]."""
    inside = box_overlaps(cxcywh.detach()[:, :, None], batch.ignored_boxes[:, None])[2]
    return inside.amax(2) < IGNORED_SHARE


def _hard_negatives(prediction: Prediction, batch: Batch) -> Tensor:
    """Users count frames with a false box, so each picture's worst one gets a loss of its own."""
    iou, _, inside = box_overlaps(prediction.cxcywh.detach()[:, :, None], batch.boxes[:, None])
    false = (iou.amax(2) < NEGATIVE_IOU) & (inside.amax(2) < IGNORED_SHARE)
    losses = F.softplus(prediction.logits.float().amax(2))
    return (losses * (false & _counts(prediction.cxcywh, batch))).amax(1).mean()
