"""Each of the paper's equations against a form written out with loops."""

import itertools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.flop_counter import FlopCounterMode

from avpdn_stream.model.afe import SACI, AFEBlock, ShuffleBranch
from avpdn_stream.model.attention import AdaptiveAttention
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.network import AVPDN
from avpdn_stream.training.recipe import load_architecture
from tests.networks import randomised

SWITCHES = ("channel_shuffle", "dense_attention", "sparse_attention", "saci")


def small(**changes):
    sizes = {"input_size": 128, "width": 16, "heads": 2, "afe_width": 8, "window": 2}
    return load_architecture("avpdn-lite", **sizes | changes)


def features():
    return torch.randn(2, 16, 4, 4, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def test_channel_shuffle_eq_5():
    branch, x = randomised(ShuffleBranch(small())), features()
    order = [group * 4 + member for member in range(4) for group in range(4)]
    torch.testing.assert_close(branch(x), branch.stack(branch.reduce(x[:, order])))


@pytest.mark.parametrize(("dense", "sparse"), [(True, True), (True, False), (False, True)])
@torch.no_grad()
def test_adaptive_attention_eq_6_to_9(dense, sparse):
    module = randomised(AdaptiveAttention(small(dense_attention=dense, sparse_attention=sparse)))
    x = features()
    query, key, value = module.qkv(x).chunk(3, 1)
    a = module.branch_logits.exp() * torch.tensor([dense, sparse])
    w1, w2 = a / a.sum()
    attended = torch.zeros_like(x)
    for image, head, row, column in itertools.product(range(2), range(2), range(4), range(4)):
        channels = slice(8 * head, 8 * head + 8)
        window = [(row // 2 * 2 + i, column // 2 * 2 + j) for i in range(2) for j in range(2)]
        scores = torch.stack(
            [
                query[image, channels, row, column] @ key[image, channels, r, c] / math.sqrt(8)
                + module.bias_table[head].view(3, 3)[row - r + 1, column - c + 1]
                for r, c in window
            ]
        )
        weights = w1 * scores.exp() / scores.exp().sum() + w2 * scores.clamp(min=0) / len(window)
        for weight, (r, c) in zip(weights, window, strict=True):
            attended[image, channels, row, column] += weight * value[image, channels, r, c]
    torch.testing.assert_close(module(x), module.output(attended))


@torch.no_grad()
def test_saci_eq_11_to_13():
    module, x = randomised(SACI(small())), features()
    context = sum(
        F.conv2d(module.reduce(x), conv.weight, conv.bias, 1, rate, rate, 4)
        for conv, rate in ((module.near, 2), (module.far, 3))
    )
    torch.testing.assert_close(module(x), context * module.gate(x).clamp(min=0))


@torch.no_grad()
def test_block_adds_afia_eq_10_and_then_saci():
    block, x = randomised(AFEBlock(small())), features()
    (first_norm, afia), (second_norm, saci) = block.parts.values()
    y = x + afia.branches["shuffle"](first_norm(x)) + afia.branches["attention"](first_norm(x))
    torch.testing.assert_close(block(x), y + saci(second_norm(y)))


@pytest.mark.parametrize("on", [*itertools.product([False, True], repeat=4)])
def test_a_fresh_block_is_the_identity_and_all_of_it_learns(on):
    torch.manual_seed(0)
    block, x = AFEBlock(small(**dict(zip(SWITCHES, on, strict=True)))), features()
    assert torch.equal(block(x), x)
    names = " ".join(block.state_dict())
    assert [part in names for part in ("shuffle", "attention", "saci")] == [
        on[0],
        on[1] or on[2],
        on[3],
    ]
    for _ in range(2 * any(on)):
        block(x).square().sum().backward()
        torch.optim.SGD(block.parameters(), 0.01).step()
    idle = {name for name, parameter in block.named_parameters() if not parameter.grad.any()}
    assert all("branch_logits" in name and on[1] != on[2] for name in idle)


@pytest.mark.parametrize("backbone", ["mobilenetv3_large_100", "resnet18d"])
@torch.no_grad()
def test_fusing_changes_nothing(backbone):
    network = randomised(AVPDN(small(backbone=backbone), 2))
    images = torch.randn(1, 3, 128, 128)
    before = network.encode(images)
    torch.testing.assert_close(fuse(network).encode(images), before, atol=1e-3, rtol=1e-3)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())


def test_presets_keep_to_their_budgets():
    with torch.device("meta"), FlopCounterMode(display=False) as counter:
        lite, r50 = (AVPDN(load_architecture(p), 1).eval() for p in ("avpdn-lite", "avpdn-r50"))
        r50(torch.zeros(1, 3, 640, 640))
    assert sum(parameter.numel() for parameter in lite.parameters()) <= 8e6
    assert 137e9 < counter.get_total_flops() <= 1.2 * 137e9
