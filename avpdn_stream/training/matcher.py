"""Which query should predict which true box: Hungarian matching, and denoising queries."""

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torchvision.ops import box_convert

from avpdn_stream.model.decoder import NoisedQueries
from avpdn_stream.training.batches import Batch

LABEL_NOISE = 0.25

type Pairs = NDArray[np.int64]  # [3, pairs]: the picture, the query and the true box's slot


def box_overlaps(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The IoU and GIoU of cxcywh boxes, and the share of the first that lies in the second.

    Unlike torchvision's functions, this broadcasts, so it serves pairs and whole cost matrices.
    """
    a, b = (box_convert(boxes, "cxcywh", "xyxy") for boxes in (first, second))
    shared = _area((a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).clamp(min=0))
    hull = _area(a[..., 2:].maximum(b[..., 2:]) - a[..., :2].minimum(b[..., :2])) + 1e-9
    own = _area(first[..., 2:]) + 1e-9
    union = own + _area(second[..., 2:]) - shared
    return shared / union, shared / union - (hull - union) / hull, shared / own


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]  # The gradient of prod() would wait for the GPU.


@torch.no_grad()
def matching_cost(
    logits: Tensor, cxcywh: Tensor, batch: Batch, l1_weight: float, giou_weight: float
) -> NDArray[np.float32]:
    """[batch, queries, slots] for the queries of all layers: a step's one copy to the host."""
    logit = logits.gather(2, batch.labels[:, None].expand(-1, logits.shape[1], -1))
    score, found, true = logit.sigmoid(), cxcywh[:, :, None], batch.boxes[:, None]
    focal = 0.25 * (1 - score) ** 2 * F.softplus(-logit) - 0.75 * score**2 * F.softplus(logit)
    l1, giou = (found - true).abs().sum(3), box_overlaps(found, true)[1]
    return (2 * focal + l1_weight * l1 - giou_weight * giou).nan_to_num().cpu().numpy()


def hungarian_pairs(cost: NDArray[np.float32], batch: Batch) -> Pairs:
    pairs = []
    for row, count in enumerate(batch.counts):
        queries, slots = linear_sum_assignment(cost[row, :, :count])
        pairs.append(np.stack([np.full_like(queries, row), queries, slots]))
    return np.concatenate(pairs, 1)


def make_noised_queries(
    batch: Batch, *, budget: int, classes: int, selected: int
) -> tuple[NoisedQueries, Pairs]:
    """Contrastive denoising: each group has a query near every true box, and one far from it."""
    device, (pictures, slots) = batch.boxes.device, batch.labels.shape
    groups = max(1, budget // slots)
    shape = (pictures, groups, 2, slots)
    filled = np.arange(slots) < np.array(batch.counts)[:, None]
    row, group, slot = np.nonzero(filled[:, None].repeat(groups, 1))
    pairs = np.stack([row, 2 * slots * group + slot, slot])

    labels = batch.labels.where(batch.boxes[..., 2] > 0, classes)[:, None, None].expand(shape)
    cxcywh = batch.boxes[:, None, None].expand(*shape, 4)
    relabel = (torch.rand(shape, device=device) < LABEL_NOISE) & (labels < classes)
    labels = torch.where(relabel, torch.randint(classes, shape, device=device), labels)
    distance = torch.rand(*shape, 4, device=device)
    distance[:, :, 1] += 1
    shift = distance * torch.randn_like(distance).sign() * cxcywh[..., 2:].tile(2) / 2
    corners = (box_convert(cxcywh, "cxcywh", "xyxy") + shift).clamp(0, 1)
    noised = box_convert(corners, "xyxy", "cxcywh").abs()

    # A query sees its own group and the selected queries, which see no noised one.
    owner = torch.arange(groups * 2 * slots, device=device) // (2 * slots)
    owner = F.pad(owner, (0, selected), value=-1)
    visible = (owner[:, None] == owner) | (owner == -1)
    return NoisedQueries(labels.flatten(1), noised.flatten(1, 3), visible), pairs
