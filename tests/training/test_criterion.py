"""The batched loss against RT-DETR's, written plainly for one picture at a time."""

import math
from collections import Counter
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import linear_sum_assignment
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision.ops import box_convert, box_iou, generalized_box_iou

from avpdn_stream.model.decoder import Decoder, Prediction
from avpdn_stream.model.network import Encoded
from avpdn_stream.training.batches import Batch
from avpdn_stream.training.criterion import Criterion
from avpdn_stream.training.recipe import load_recipe

PAPER = load_recipe("paper")


def random_boxes(*shape):
    return torch.cat([0.3 + 0.4 * torch.rand(*shape, 2), 0.05 + 0.3 * torch.rand(*shape, 2)], -1)


def batch_with(counts):
    torch.manual_seed(0)
    pictures, slots = len(counts), max(1, *counts)
    filled = torch.arange(slots) < torch.tensor(counts)[:, None]
    return Batch(
        pixels=torch.empty(0),
        masks=torch.zeros(pictures, 2, 64, 64, dtype=torch.bool),
        boxes=random_boxes(pictures, slots) * filled[..., None],
        labels=torch.randint(2, (pictures, slots)) * filled,
        counts=counts,
        ignored_boxes=torch.zeros(pictures, 1, 4),
        scenes=torch.zeros(pictures, dtype=torch.long),
    )


def plain_loss(prediction, batch):
    total = 0
    for logits, found, true, labels, count in zip(
        *prediction, batch.boxes, batch.labels, batch.counts, strict=True
    ):
        true, labels = true[:count], labels[:count]
        corners = [box_convert(boxes, "cxcywh", "xyxy") for boxes in (found, true)]
        score = logits[:, labels].sigmoid()
        focal = -0.25 * (1 - score) ** 2 * score.log() + 0.75 * score**2 * (1 - score).log()
        boxes = torch.cdist(found, true, p=1) + 1 - generalized_box_iou(*corners)
        pairs = tuple(map(torch.tensor, linear_sum_assignment(2 * focal + boxes)))
        wanted, weight = torch.zeros_like(logits), 0.75 * logits.sigmoid() ** 2
        positives = pairs[0], labels[pairs[1]]
        wanted[positives] = weight[positives] = box_iou(*corners)[pairs]
        total += F.binary_cross_entropy_with_logits(logits, wanted, weight, reduction="sum")
        total += boxes[pairs].sum()
    return total / max(1, sum(batch.counts))


@pytest.mark.parametrize("counts", [[0, 0], [1], [3, 0, 1, 2]])
def test_it_is_the_plain_loss(counts):
    batch, pictures = batch_with(counts), len(counts)
    sets = [Prediction(torch.randn(pictures, n, 2), random_boxes(pictures, n)) for n in (40, 7, 7)]
    found = Criterion(PAPER, 2).set_losses(sets, [], None, batch)
    torch.testing.assert_close(found, sum(plain_loss(each, batch) for each in sets))


def test_a_box_on_an_ignored_label_costs_nothing():
    batch, box = batch_with([0]), torch.tensor([[[0.5, 0.5, 0.2, 0.2]]])
    confident = [Prediction(torch.full((1, 1, 2), 3.0), box)]
    loss = Criterion(PAPER, 2).set_losses
    assert loss(confident, [], None, batch) > 1
    assert loss(confident, [], None, replace(batch, ignored_boxes=box)) == 0


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = Counter()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        self.seen[function.__name__.partition(".")[0]] += 1
        return function(*arguments, **options or {})


def test_a_step_waits_for_the_device_once_whatever_the_batch(monkeypatch):
    small = replace(PAPER.architecture, input_size=64, width=32, queries=9, afe_blocks=(0, 0, 0))
    decoder, loss = Decoder(small, 2), Criterion(replace(PAPER, architecture=small), 2)
    copies, totals = [], []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(1) or tensor)
    for counts in ([2, 1], [2, 1, 0, 1] * 4):
        batch, memory = batch_with(counts), torch.randn(len(counts), 84, 32)
        with Operations() as operations:
            loss(decoder, Encoded(memory, None), batch).backward()
        decoder.zero_grad(), loss.zero_grad()
        assert not {"_local_scalar_dense", "nonzero"} & operations.seen.keys()
        totals.append(operations.seen.total())
    assert len(copies) == 2 and totals[0] == totals[1]


def test_box_loss_eq_1_to_4():
    batch = replace(batch_with([1]), boxes=torch.tensor([[[0.6, 0.6, 0.2, 0.2]]]))
    found = Prediction(torch.zeros(1, 2, 1), torch.tensor([[[0.1] * 4, [0.5, 0.5, 0.2, 0.2]]]))
    iou = 0.01 / 0.07
    giou = iou - (0.09 - 0.07) / 0.09
    wanted = 5 * 0.2 + 2 * (1 - giou) + math.log(2) * (iou + 0.75 * 0.5**2)
    loss = Criterion(replace(PAPER, l1_weight=5, giou_weight=2), 1).set_losses
    found = loss([found], [], None, replace(batch, labels=0 * batch.labels))
    assert found.item() == pytest.approx(wanted, abs=1e-4)
