"""Reads an RT-DETR checkpoint in the format of `transformers`, without that library."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from avpdn_stream.core.errors import AvpdnError, UsageError, one_line
from avpdn_stream.model.architecture import Architecture

Rename = tuple[str, str | Callable[[re.Match[str]], str]]

# Its own ResNet, which the published checkpoints have, to timm's resnet50d and the like.
_RESNET: tuple[Rename, ...] = (
    (r"^backbone\.embedder\.embedder\.2\.normalization", "backbone.bn1"),
    (r"embedder\.embedder\.(\d)\.convolution", lambda m: f"conv1.{3 * int(m[1])}"),
    (r"embedder\.embedder\.(\d)\.normalization", lambda m: f"conv1.{3 * int(m[1]) + 1}"),
    (r"encoder\.stages\.(\d)\.layers", lambda m: f"layer{int(m[1]) + 1}"),
    (r"shortcut\.(1\.)?convolution", "downsample.1"),
    (r"shortcut\.(1\.)?normalization", "downsample.2"),
    (r"layer\.(\d)\.convolution", lambda m: f"conv{int(m[1]) + 1}"),
    (r"layer\.(\d)\.normalization", lambda m: f"bn{int(m[1]) + 1}"),
)
_RENAMES: tuple[Rename, ...] = (
    (r"^(model\.)?", ""),
    (r"^backbone\.model\.(_backbone\.)?", "backbone."),
    *_RESNET,
    (r"^encoder_input_proj\.(\d)\.0", r"projections.\1.conv"),
    (r"^encoder_input_proj\.(\d)\.1", r"projections.\1.norm"),
    (r"^decoder_input_proj\.(\d)\.0", r"memory_projections.\1.conv"),
    (r"^decoder_input_proj\.(\d)\.1", r"memory_projections.\1.norm"),
    (r"^encoder\.(aifi|encoder)\.0\.layers\.0", "encoder.attention"),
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
    (r"\.(o|out|output)_proj", ".output"),
    (r"sampling_offsets", "offsets"),
    (r"attention_weights", "weights"),
    (r"^((?:en|de)coder.*?)(mlp\.)?fc1", r"\1feedforward.0"),
    (r"^((?:en|de)coder.*?)(mlp\.)?fc2", r"\1feedforward.2"),
    (r"^enc_output", "decoder.cell_embedding"),
    (r"^enc_score_head", "decoder.cell_head.score"),
    (r"^enc_bbox_head", "decoder.cell_head.box"),
    (r"^denoising_class_embed", "decoder.label_embedding"),
    (r"query_pos_head", "position"),
    (r"^(?:decoder\.)?class_embed\.(\d)", r"decoder.heads.\1.score"),
    (r"^(?:decoder\.)?bbox_embed\.(\d)", r"decoder.heads.\1.box"),
    (r"(box|position)\.layers\.(\d)", lambda m: f"{m[1]}.{2 * int(m[2])}"),
)


class Imported(NamedTuple):
    tensors: dict[str, Tensor]
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]


def our_name(name: str) -> str:
    for pattern, replacement in _RENAMES:
        name = re.sub(pattern, replacement, name, count=1)
    return name


def read_rtdetr(path: Path, architecture: Architecture) -> Imported:
    folder = path if path.is_dir() else path.parent
    preparation = folder / "preprocessor_config.json"
    try:
        config: dict[str, Any] = json.loads((folder / "config.json").read_bytes())
        pixels = json.loads(preparation.read_bytes()) if preparation.is_file() else {}
        if config.get("model_type") != "rt_detr":
            raise UsageError(f"{folder}: is a {config.get('model_type')} model, not rt_detr")
        tensors = load_file(folder / "model.safetensors")  # a .bin would have to be unpickled
    except (ValueError, SafetensorError) as error:
        raise AvpdnError(f"{folder}: not an RT-DETR checkpoint: {one_line(error)}") from error
    # These change no tensor's shape, so nothing later would notice them.
    wanted = {
        "encoder_attention_heads": architecture.heads,
        "decoder_attention_heads": architecture.heads,
        "normalize_before": False,
        "activation_function": "silu",
        "encoder_activation_function": "gelu",
        "decoder_activation_function": "relu",
    }
    for key, value in wanted.items():
        if config.get(key, value) != value:
            raise UsageError(f"{folder}: its {key} is {config[key]}, and the recipe's {value}")
    names = config.get("id2label", {"0": "", "1": ""})
    mean, std = (0.0,) * 3, (1.0,) * 3
    if pixels.get("do_normalize"):
        mean, std = tuple(pixels["image_mean"]), tuple(pixels["image_std"])
    classes = tuple(names[number] for number in sorted(names, key=int))
    return Imported({our_name(name): t for name, t in tensors.items()}, classes, mean, std)
