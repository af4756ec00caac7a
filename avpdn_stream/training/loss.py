"""Hungarian matching, then L1 and GIoU (eq. 1-4) and RT-DETR's IoU-aware classification loss.

Three additions give a small data set more to learn from, and cost nothing in a run: the encoder's
loss covers every cell, not only the selected ones, and probes learn the masks and a teacher's view.
"""

import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torchvision.ops import box_convert, box_iou, generalized_box_iou, generalized_box_iou_loss

from avpdn_stream.model.decoder import Decoder, Prediction
from avpdn_stream.model.layers import mlp
from avpdn_stream.training.batches import Batch, Target
from avpdn_stream.training.denoising import Pairs, make_noised_queries
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.teacher import FEATURES


def _xyxy(cxcywh: Tensor) -> Tensor:
    return box_convert(cxcywh, "cxcywh", "xyxy")


class Loss(nn.Module):
    def __init__(self, recipe: Recipe, classes: int) -> None:
        super().__init__()
        self.recipe, self.classes = recipe, classes
        width = recipe.architecture.width
        self.mask_probe = nn.Linear(width, 1)
        self.teacher_probe = mlp(width, 2 * width, FEATURES) if recipe.teacher_weight else None

    def forward(self, decoder: Decoder, memory: Tensor, batch: Batch) -> Tensor:
        targets = batch.targets
        noised, noised_pairs = make_noised_queries(
            targets,
            budget=self.recipe.denoising_queries,
            classes=self.classes,
            selected=decoder.queries,
        )
        cells, *layers = decoder(memory, noised)
        total = self.recipe.mask_weight * self.mask_loss(memory, batch.masks)
        if self.teacher_probe is not None and batch.taught is not None:
            guess = self.teacher_probe(memory[:, -batch.taught.shape[1] :]).float()
            agreement = (F.normalize(guess, dim=2) * batch.taught).sum(2).mean()
            total = total + self.recipe.teacher_weight * (1 - agreement)
        with torch.autocast(memory.device.type, enabled=False):
            total = total + self.set_loss(cells, targets, self.match(cells, targets))
            split = noised.labels.shape[1]
            for logits, cxcywh in layers:
                denoised = Prediction(logits[:, :split], cxcywh[:, :split])
                selected = Prediction(logits[:, split:], cxcywh[:, split:])
                total = total + self.set_loss(denoised, targets, noised_pairs)
                total = total + self.set_loss(selected, targets, self.match(selected, targets))
        return total

    @torch.no_grad()
    def match(self, prediction: Prediction, targets: list[Target]) -> list[Pairs]:
        pairs = []
        for logits, cxcywh, target in zip(*prediction, targets, strict=True):
            logit = logits[:, target.labels].float()  # [queries, targets]
            score = logit.sigmoid()
            focal = 0.25 * (1 - score) ** 2 * F.softplus(-logit) - 0.75 * score**2 * F.softplus(
                logit
            )
            cost = (
                2 * focal
                + self.recipe.l1_weight * (cxcywh[:, None] - target.cxcywh).abs().sum(2)
                - self.recipe.giou_weight * generalized_box_iou(_xyxy(cxcywh), _xyxy(target.cxcywh))
            )
            chosen = linear_sum_assignment(cost.nan_to_num().cpu())
            pairs.append(Pairs(*(torch.from_numpy(side).to(cost.device) for side in chosen)))
        return pairs

    def set_loss(self, prediction: Prediction, targets: list[Target], pairs: list[Pairs]) -> Tensor:
        """The mean over matched queries. All other queries are taught to score zero."""
        both = list(zip(targets, pairs, strict=True))
        rows = torch.cat([torch.full_like(pair.queries, row) for row, pair in enumerate(pairs)])
        queries = torch.cat([pair.queries for pair in pairs])
        labels = torch.cat([target.labels[pair.targets] for target, pair in both])
        true = torch.cat([target.cxcywh[pair.targets] for target, pair in both])
        found = prediction.cxcywh[rows, queries]
        l1 = F.l1_loss(found, true, reduction="sum")
        giou = generalized_box_iou_loss(_xyxy(found), _xyxy(true), reduction="sum")

        logits = prediction.logits.float()
        wanted, weight = torch.zeros_like(logits), 0.75 * logits.detach().sigmoid() ** 2
        quality = box_iou(_xyxy(found.detach()), _xyxy(true)).diagonal()
        wanted[rows, queries, labels] = weight[rows, queries, labels] = quality
        varifocal = F.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
        total = varifocal + self.recipe.l1_weight * l1 + self.recipe.giou_weight * giou
        return total / max(1, len(true))

    def mask_loss(self, memory: Tensor, masks: Tensor) -> Tensor:
        sides = self.recipe.architecture.level_sides
        logits = self.mask_probe(memory)[..., 0].float()
        cover = torch.cat([F.adaptive_avg_pool2d(masks.float(), n).flatten(1) for n in sides], 1)
        guess = logits.sigmoid()
        dice = 1 - (2 * (guess * cover).sum(1) + 1) / (guess.sum(1) + cover.sum(1) + 1)
        return F.binary_cross_entropy_with_logits(logits, cover) + dice.mean()
