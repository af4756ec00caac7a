"""From a recipe and data to a weights file."""

import logging
import math
import os
from dataclasses import replace
from pathlib import Path

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.utils import ModelEmaV3
from torch import nn
from torch.utils.data import DataLoader
from tqdm import tqdm

from avpdn_stream.errors import AvpdnError
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.step import Normalise
from avpdn_stream.model.storage import save_network
from avpdn_stream.model.weights import ModelInfo
from avpdn_stream.training.batches import TrainingBatches
from avpdn_stream.training.calibration import calibrate
from avpdn_stream.training.datasets import CLASSES, hold_back, read_train_split
from avpdn_stream.training.held_back import score_held_back
from avpdn_stream.training.loss import Loss
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.speed import (
    has_fast_bf16,
    keep_gradients_dense,
    keep_slow_convolutions_in_fp32,
)

STEPS_PER_SAVE = 1000
RECALL_WEIGHT = 2  # the beta of the F-score that sets the threshold: a miss is the worse mistake

log = logging.getLogger(__name__)


def train(
    recipe: Recipe,
    data_root: Path,
    out: Path,
    *,
    device: str = "cpu",
    workers: int | None = None,
) -> None:
    """Writes the averaged weights to `out` every thousand steps and at the end."""
    splits = [
        hold_back(read_train_split(data_root / entry.folder), recipe.held_back)
        for entry in recipe.data
    ]
    held = [example for _, part in splits for example in part]
    if not any(example.mask for example in held):
        raise AvpdnError(
            "choosing a threshold needs a data set with masks and two or more sequences"
        )
    log.info("training on %d images, %d held back", sum(len(s[0]) for s in splits), len(held))
    batches = TrainingBatches([part for part, _ in splits], recipe)

    out.parent.mkdir(parents=True, exist_ok=True)  # fails now, not after an hour
    torch.manual_seed(recipe.seed)
    torch.set_flush_denormal(True)
    info = ModelInfo(
        architecture=recipe.architecture,
        classes=CLASSES,
        mean=IMAGENET_DEFAULT_MEAN,
        std=IMAGENET_DEFAULT_STD,
        threshold=0.5,
        terms=recipe.terms,
    )
    network = AVPDN(recipe.architecture, len(CLASSES), imagenet_backbone=recipe.imagenet_backbone)
    network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for name in recipe.frozen:
        network.get_submodule(name).requires_grad_(False).eval()
    average = ModelEmaV3(network, recipe.ema_decay, use_warmup=True, warmup_power=0.75)
    normalise, loss_of = Normalise(info).to(device), Loss(recipe, len(CLASSES)).to(device)
    optimiser, schedule = _make_optimiser(network, loss_of, recipe)
    on_cpu, bf16 = device == "cpu", has_fast_bf16(device)
    if on_cpu:
        keep_gradients_dense(network)
    if on_cpu and bf16:
        keep_slow_convolutions_in_fp32(network)

    if workers is None:
        workers = 0 if on_cpu else min(12, os.cpu_count() or 1)
    loader = DataLoader(batches, batch_size=None, num_workers=workers)
    losses = []
    for step, batch in enumerate(tqdm(loader, unit="step", disable=None), 1):
        batch = batch.to(device)
        with torch.autocast(torch.device(device).type, torch.bfloat16, enabled=bf16):
            loss = loss_of(network.decoder, network.encode(normalise(batch.pixels)), batch)
        losses.append(loss.item())
        if not math.isfinite(losses[-1]):
            raise AvpdnError(f"the loss is {losses[-1]} at step {step}; try a lower learning rate")
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), recipe.gradient_clip, foreach=True)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        average.update(network, step)
        if step % STEPS_PER_SAVE == 0 or step == recipe.steps:
            scores = score_held_back(average.module, info, held)
            info = replace(
                info, threshold=math.floor(100 * scores.best_threshold(RECALL_WEIGHT)) / 100
            )
            save_network(average.module, info, out)
            log.info(
                "step %d of %d: loss %.2f, held-back AP50 %.3f, threshold %.2f",
                *(step, recipe.steps, sum(losses) / len(losses), scores.ap50, info.threshold),
            )
            losses.clear()
    calibrate(out, held)


def _make_optimiser(
    network: AVPDN, loss: Loss, recipe: Recipe
) -> tuple[torch.optim.Optimizer, torch.optim.lr_scheduler.LRScheduler]:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in (*network.named_parameters(), *loss.named_parameters()):
        rate = (
            recipe.backbone_learning_rate if name.startswith("backbone.") else recipe.learning_rate
        )
        decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
        groups.setdefault((rate, decay), []).append(parameter)
    optimiser = torch.optim.AdamW(
        [{"params": p, "lr": rate, "weight_decay": decay} for (rate, decay), p in groups.items()],
        fused=True,
    )

    def warm_up_then_cosine(step: int) -> float:
        cosine = (1 + math.cos(math.pi * step / recipe.steps)) / 2
        return min(1.0, (step + 1) / (recipe.warmup_steps + 1)) * (0.02 + 0.98 * cosine)

    return optimiser, torch.optim.lr_scheduler.LambdaLR(optimiser, warm_up_then_cosine)
