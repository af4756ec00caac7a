"""Contrastive denoising: queries made from jittered true boxes, which need no matching."""

from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import box_convert

from avpdn_stream.model.decoder import NoisedQueries
from avpdn_stream.training.batches import Target

LABEL_NOISE = 0.25


class Pairs(NamedTuple):
    """Which queries of one picture should predict which of its targets."""

    queries: Tensor
    targets: Tensor


def make_noised_queries(
    targets: list[Target], *, budget: int, classes: int, selected: int
) -> tuple[NoisedQueries, list[Pairs]]:
    """Groups of queries: in each, one near every target, to find it, and one far off, to reject."""
    device = targets[0].cxcywh.device
    slots = max(1, *(len(target.labels) for target in targets))
    groups = max(1, budget // slots)
    labels = torch.full((len(targets), groups, 2, slots), classes, device=device)
    cxcywh = torch.zeros(*labels.shape, 4, device=device)
    position = torch.arange(labels[0].numel(), device=device).view(groups, 2, slots)
    pairs = []
    for row, target in enumerate(targets):
        count = len(target.labels)
        labels[row, ..., :count], cxcywh[row, :, :, :count] = target.labels, target.cxcywh
        near = position[:, 0, :count].flatten()
        pairs.append(Pairs(near, near % slots))

    relabel = (torch.rand(labels.shape, device=device) < LABEL_NOISE) & (labels < classes)
    labels = torch.where(relabel, torch.randint_like(labels, classes), labels)
    distance = torch.rand_like(cxcywh)
    distance[:, :, 1] += 1
    shift = distance * torch.randn_like(cxcywh).sign() * cxcywh[..., 2:].tile(2) / 2
    corners = (box_convert(cxcywh, "cxcywh", "xyxy") + shift).clamp(0, 1)
    noised = box_convert(corners, "xyxy", "cxcywh").abs()

    # A query sees its own group and the selected queries, which see no noised one.
    group = torch.cat([position.flatten() // (2 * slots), position.new_full((selected,), -1)])
    visible = (group[:, None] == group) | (group == -1)
    return NoisedQueries(labels.flatten(1), noised.flatten(1, 3), visible), pairs
