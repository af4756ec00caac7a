"""The network that a run starts from: fresh, RT-DETR's, or the mean of earlier weights."""

import logging
import re
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.installation import find_weights
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import ModelInfo, Weights
from avpdn_stream.training.recipe import Recipe, init_paths, is_rtdetr
from avpdn_stream.training.rtdetr import read_rtdetr

_PER_CLASS = re.compile(r".*\.score\.(weight|bias)|decoder\.label_embedding\.weight")

log = logging.getLogger(__name__)


def start_from(recipe: Recipe, classes: tuple[str, ...]) -> tuple[AVPDN, ModelInfo]:
    paths, teacher = init_paths(recipe), recipe.distil_from
    earlier_ones = [Weights.open(path).info for path in paths if not is_rtdetr(path)]
    has_scene = len(earlier_ones) == len(paths) == 1 and earlier_ones[0].architecture.scene_head
    # Without pictures of the room, the scene head stays true only on an unchanged backbone.
    scene_head = recipe.learns_scene or (has_scene and "backbone" in recipe.frozen)
    if has_scene and not scene_head:
        log.warning("the backbone is trained without pictures from outside, so `scene` is left out")
    info = ModelInfo(
        architecture=replace(recipe.architecture, scene_head=scene_head),
        classes=classes,
        mean=IMAGENET_DEFAULT_MEAN,
        std=IMAGENET_DEFAULT_STD,
        threshold=0.5,
        terms=recipe.terms,
    )
    fetch = recipe.imagenet_backbone and not recipe.init
    network = AVPDN(info.architecture, len(classes), imagenet_backbone=fetch)
    for count, path in enumerate(paths, 1):
        state, earlier = _read(path, deepcopy(network), info)
        if count > 1 and (earlier.mean, earlier.std) != (info.mean, info.std):
            raise UsageError(f"{path}: scales its pixels otherwise than {paths[0]}")
        info = earlier
        for name, tensor in network.state_dict().items():
            if tensor.is_floating_point():
                tensor.lerp_(state[name], 1 / count)
            else:
                tensor.copy_(state[name])
    if len(earlier_ones) == len(paths) == 1 and recipe.keep_start:
        (start,) = earlier_ones
        ranges, scales = start.int8_ranges, start.int8_scales
        info = replace(info, threshold=start.threshold, int8_ranges=ranges, int8_scales=scales)
    return network, _inherit(info, Weights.open(find_weights(teacher)).info) if teacher else info


def _inherit(info: ModelInfo, earlier: ModelInfo) -> ModelInfo:
    """Terms of use bind whatever is made from the weights."""
    info = replace(info, trained_on=(*info.trained_on, *earlier.trained_on))
    if earlier.terms in info.terms:
        return info
    terms = f"{info.terms} Starts from weights with these terms: {earlier.terms}"
    return replace(info, terms=terms.strip())


def _read(path: Path, network: AVPDN, info: ModelInfo) -> tuple[dict[str, Tensor], ModelInfo]:
    """Its tensors, fitted to the network, and `info` with what it inherits."""
    if is_rtdetr(path):
        tensors, known, mean, std = read_rtdetr(path, info.architecture)
    else:
        weights = Weights.open(path)
        earlier, tensors = weights.info, load_network(weights).state_dict()
        known, mean, std = earlier.classes, earlier.mean, earlier.std
        info = _inherit(info, earlier)
    _take(network, tensors, known, info.classes, path)
    return network.state_dict(), replace(info, mean=mean, std=std)


def _take(
    network: AVPDN,
    tensors: dict[str, Tensor],
    known: tuple[str, ...],
    classes: tuple[str, ...],
    path: Path,
) -> None:
    """AFE blocks may be missing, since a fresh one changes nothing, and so may the scene head."""
    state = network.state_dict()
    # A new class starts as the old class of its name, or as the only one there was.
    rows = {
        n: known.index(c) if c in known else 0
        for n, c in enumerate(classes)
        if c in known or len(known) == 1
    }
    for name, ours in state.items():
        theirs = tensors.get(name)
        if theirs is None and (name.startswith(("afe.", "scene_head.")) or "num_batches" in name):
            continue
        if theirs is not None and _PER_CLASS.fullmatch(name) and theirs.shape[1:] == ours.shape[1:]:
            ours[[*rows]] = theirs[[*rows.values()]].to(ours.dtype)
        elif theirs is not None and theirs.shape == ours.shape:
            ours.copy_(theirs)
        else:
            found = (
                "is missing"
                if theirs is None
                else f"is {list(theirs.shape)}, not {list(ours.shape)}"
            )
            raise UsageError(f"{path}: does not fit the recipe's architecture: {name} {found}")
    if unused := [name for name in tensors if name not in state and "scene_head" not in name]:
        log.warning("%s: %d tensors are not used, such as %s", path, len(unused), unused[0])
