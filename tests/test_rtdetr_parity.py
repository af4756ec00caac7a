"""With no AFE blocks, the network is RT-DETR as `transformers` has it."""

import re

import pytest
import torch

from avpdn_stream.model.network import AVPDN
from avpdn_stream.training.recipe import load_architecture
from tests.networks import randomised
from tests.rtdetr import build_rtdetr

RENAMES = (
    (r"^(model\.)?", ""),
    (r"^backbone\.model\.(_backbone\.)?", "backbone."),
    (r"^encoder_input_proj\.(\d)\.0", r"projections.\1.conv"),
    (r"^encoder_input_proj\.(\d)\.1", r"projections.\1.norm"),
    (r"^decoder_input_proj\.(\d)\.0", r"memory_projections.\1.conv"),
    (r"^decoder_input_proj\.(\d)\.1", r"memory_projections.\1.norm"),
    (r"aifi\.0\.layers\.0", "attention"),
    (r"lateral_convs", "lateral"),
    (r"downsample_convs", "downsample"),
    (r"fpn_blocks", "top_down"),
    (r"pan_blocks", "bottom_up"),
    (r"bottlenecks\.(\d)\.conv1", r"blocks.\1.wide"),
    (r"bottlenecks\.(\d)\.conv2", r"blocks.\1.point"),
    (r"^(encoder.*)conv1", r"\1enter"),
    (r"^(encoder.*)conv2", r"\1bypass"),
    (r"^(encoder.*)conv3", r"\1leave"),
    (r"self_attn_layer_norm", "attention_norm"),
    (r"encoder_attn_layer_norm", "sampling_norm"),
    (r"final_layer_norm", "feedforward_norm"),
    (r"self_attn", "attention"),
    (r"encoder_attn", "sampling"),
    (r"q_proj", "query"),
    (r"k_proj", "key"),
    (r"(v|value)_proj", "value"),
    (r"\.(o|output)_proj", ".output"),
    (r"sampling_offsets", "offsets"),
    (r"attention_weights", "weights"),
    (r"mlp\.fc1", "feedforward.0"),
    (r"mlp\.fc2", "feedforward.2"),
    (r"^enc_output", "decoder.cell_embedding"),
    (r"^enc_score_head", "decoder.cell_head.score"),
    (r"^enc_bbox_head", "decoder.cell_head.box"),
    (r"^denoising_class_embed", "decoder.label_embedding"),
    (r"query_pos_head", "position"),
    (r"^(?:decoder\.)?class_embed\.(\d)", r"decoder.heads.\1.score"),
    (r"^(?:decoder\.)?bbox_embed\.(\d)", r"decoder.heads.\1.box"),
    (r"(box|position)\.layers\.(\d)", lambda match: f"{match[1]}.{2 * int(match[2])}"),
)


def our_name(name):
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name, count=1)
    return name


@pytest.mark.parametrize(
    ("preset", "changes"),
    [("avpdn-lite", {}), ("avpdn-r50", {"input_size": 160, "backbone": "resnet18d"})],
)
@torch.no_grad()
def test_same_weights_give_the_same_output(preset, changes):
    architecture = load_architecture(preset, afe_blocks=(0, 0, 0), **changes)
    theirs = randomised(build_rtdetr(architecture, classes=2))
    ours = AVPDN(architecture, 2).eval()
    ours.load_state_dict({our_name(name): t for name, t in theirs.state_dict().items()})
    images = torch.randn(2, 3, architecture.input_size, architecture.input_size)
    wanted, found = theirs(images), ours(images)
    # Near ties may select the same queries in another order.
    gaps = torch.cdist(
        torch.cat(found, 2), torch.cat([wanted.logits, wanted.pred_boxes], 2), torch.inf
    )
    assert max(gaps.amin(1).max(), gaps.amin(2).max()) < 1e-3
    assert gaps.median() > 0.1
