"""With no AFE blocks, the network is RT-DETR as `transformers` has it."""

from dataclasses import replace

import pytest
import torch
from transformers import RTDetrConfig, RTDetrForObjectDetection

from avpdn_stream.core.errors import UsageError
from avpdn_stream.model.network import AVPDN
from avpdn_stream.training.recipe import load_architecture, load_recipe
from avpdn_stream.training.rtdetr import our_name
from avpdn_stream.training.starting import start_from
from bench.rtdetr import build_rtdetr
from tests.networks import randomised


def assert_same_output(ours, theirs, side):
    images = torch.randn(2, 3, side, side)
    wanted, found = theirs(images), ours.eval()(images)
    # Near ties may select the same queries in another order.
    gaps = torch.cdist(
        torch.cat(found[:2], 2), torch.cat([wanted.logits, wanted.pred_boxes], 2), torch.inf
    )
    assert max(gaps.amin(1).max(), gaps.amin(2).max()) < 1e-3
    assert gaps.median() > 0.1


@torch.no_grad()
def test_same_weights_give_the_same_output():
    architecture = load_architecture("avpdn-lite", afe_blocks=(0, 0, 0), scene_head=False)
    theirs, ours = randomised(build_rtdetr(architecture, classes=2)), AVPDN(architecture, 2)
    ours.load_state_dict({our_name(name): t for name, t in theirs.state_dict().items()})
    assert_same_output(ours, theirs, architecture.input_size)


@torch.no_grad()
def test_init_takes_a_saved_rtdetr_r50_and_adds_afe_blocks_that_change_nothing(tmp_path):
    theirs = randomised(RTDetrForObjectDetection(RTDetrConfig(id2label={0: "a", 1: "b"})))
    theirs.save_pretrained(tmp_path)
    architecture = load_architecture("avpdn-r50", input_size=160, window=5)
    recipe = replace(load_recipe("paper"), architecture=architecture, init=[str(tmp_path)])
    ours, info = start_from(recipe, ("a", "b"))
    assert (info.mean, info.std) == ((0, 0, 0), (1, 1, 1))
    assert_same_output(ours, theirs, 160)
    with pytest.raises(UsageError, match="does not fit"):
        start_from(replace(recipe, architecture=replace(architecture, fusion_width=64)), ("a",))
