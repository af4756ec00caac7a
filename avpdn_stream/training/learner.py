"""All that changes from step to step: the network, its average and the optimiser."""

import math
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch
from timm.utils import ModelEmaV3
from torch import Tensor, nn

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.installation import find_weights
from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.step import Normalise
from avpdn_stream.model.weights import ModelInfo, Weights
from avpdn_stream.training.augment.photometric import mix_styles
from avpdn_stream.training.batches import Batch
from avpdn_stream.training.criterion import Criterion
from avpdn_stream.training.distillation import WeightsTeacher
from avpdn_stream.training.distributed import Group
from avpdn_stream.training.recipe import Recipe

FINAL_RATE = 0.02  # of the peak


class Objective(nn.Module):
    def __init__(self, network: AVPDN, info: ModelInfo, recipe: Recipe) -> None:
        super().__init__()
        self.normalise, self.network = Normalise(info), network
        self.loss = Criterion(recipe, len(info.classes))
        self.teacher, self.distillation_weight = None, recipe.distillation_weight
        if recipe.distil_from:
            weights = Weights.open(find_weights(recipe.distil_from))
            self.teacher = WeightsTeacher(weights, recipe.architecture)

    def forward(self, batch: Batch) -> Tensor:
        encoded, decoder = self.network.encode(self.normalise(batch.pixels)), self.network.decoder
        loss = self.loss(decoder, encoded, batch)
        if self.teacher is not None:
            loss = loss + self.distillation_weight * self.teacher(decoder, encoded, batch.pixels)
        return loss


class Learner:
    def __init__(self, network: AVPDN, info: ModelInfo, recipe: Recipe, group: Group) -> None:
        self.recipe, self.group, self.kind = recipe, group, torch.device(group.device).type
        objective = Objective(network.train(), info, recipe).to(group.device)
        network.to(memory_format=torch.channels_last)
        for module in _matching(network, recipe.frozen):
            module.requires_grad_(False).eval()
        if network.scene_head is not None and not recipe.learns_scene:
            network.scene_head.requires_grad_(False)
        for module in network.modules():
            if recipe.frozen_norms and isinstance(module, nn.BatchNorm2d):
                module.eval()
        self._average = ModelEmaV3(network, recipe.ema_decay, use_warmup=True, warmup_power=0.75)
        self.average: AVPDN = self._average.module
        for module in _matching(network, recipe.mix_styles):  # not in the average, which is scored
            module.register_forward_hook(mix_styles)
        self.dtype = choose_precision(recipe.precision, group.device)
        if self.kind == "cpu":
            keep_gradients_dense(network)
        if self.kind == "cpu" and self.dtype != torch.float32:
            keep_slow_convolutions_in_fp32(network)
        self.objective, self._shared = objective, group.share(objective)
        self._optimiser = _make_optimiser(objective, recipe)
        self._scaler = torch.amp.GradScaler(self.kind, enabled=self.dtype == torch.float16)

    def learn(self, batch: Batch, step: int, progress: float) -> float:
        """`step` counts from 1, and `progress` runs from 0 to 1 over the schedule."""
        recipe, optimiser, scaler = self.recipe, self._optimiser, self._scaler
        torch.manual_seed(hash((recipe.seed, step, self.group.rank, 0)))  # for the noised queries
        cosine = FINAL_RATE + (1 - FINAL_RATE) * (1 + math.cos(math.pi * progress)) / 2
        warm = min(1.0, max(step / (recipe.warmup_steps + 1), 10 * progress))
        for group in optimiser.param_groups:
            group["lr"] = group["peak"] * warm * cosine
        with torch.autocast(self.kind, self.dtype, enabled=self.dtype != torch.float32):
            loss = self._shared(batch.to(self.group.device))
        if not math.isfinite(value := loss.item()):
            raise AvpdnError(f"the loss is {value} at step {step}; try a lower learning rate")
        scaler.scale(loss).backward()
        scaler.unscale_(optimiser)
        nn.utils.clip_grad_norm_(self.objective.parameters(), recipe.gradient_clip, foreach=True)
        scaler.step(optimiser)
        scaler.update()
        optimiser.zero_grad()
        self._average.update(self.objective.network, step)
        return value

    def state(self) -> dict[str, Tensor]:
        parts = {
            "objective": self.objective.state_dict(),
            "average": self.average.state_dict(),
            "scaler": {
                key: torch.tensor(v, dtype=torch.float64)
                for key, v in self._scaler.state_dict().items()
            },
            **{str(n): moments for n, moments in self._optimiser.state_dict()["state"].items()},
        }
        return {
            f"{part}/{key}": tensor.detach().cpu().contiguous()
            for part, tensors in parts.items()
            for key, tensor in tensors.items()
        }

    def restore(self, state: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Any]] = {}
        for name, tensor in state.items():
            part, key = name.split("/")
            parts.setdefault(part, {})[key] = tensor
        self.objective.load_state_dict(parts.pop("objective"))
        self.average.load_state_dict(parts.pop("average"))
        if scaler := parts.pop("scaler", None):
            kinds = self._scaler.state_dict()
            self._scaler.load_state_dict({key: type(v)(scaler[key]) for key, v in kinds.items()})
        moments = {int(number): each for number, each in parts.items()}
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        # The fused optimiser takes moments to lie in memory as their parameter does.
        for parameter, each in self._optimiser.state.items():
            for key in ("exp_avg", "exp_avg_sq"):
                each[key] = torch.empty_like(parameter).copy_(each[key])


def _matching(network: AVPDN, patterns: Sequence[str]) -> Iterator[nn.Module]:
    for pattern in patterns:
        modules = [each for name, each in network.named_modules() if fnmatchcase(name, pattern)]
        if not modules:
            raise UsageError(f"the recipe names {pattern}, but the network has no such module")
        yield from modules


def _make_optimiser(objective: Objective, recipe: Recipe) -> torch.optim.Optimizer:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in objective.named_parameters():
        in_backbone = name.startswith("network.backbone.")
        rate = recipe.backbone_learning_rate if in_backbone else recipe.learning_rate
        decay = recipe.weight_decay if parameter.ndim > 1 else 0.0
        groups.setdefault((rate, decay), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": p, "peak": rate, "weight_decay": decay} for (rate, decay), p in groups.items()],
        fused=True,
    )


def choose_precision(request: str, device: str) -> torch.dtype:
    if request != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[request]
    if device == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if native else torch.float16


def keep_slow_convolutions_in_fp32(network: nn.Module) -> None:
    """oneDNN has no fast bf16 backward pass for strided or 5x5 depthwise convolutions."""
    for conv in network.modules():
        if not isinstance(conv, nn.Conv2d):
            continue
        if conv.groups == conv.in_channels and (
            conv.stride != (1, 1) or conv.kernel_size != (3, 3)
        ):
            conv.forward = partial(_in_fp32, conv)  # type: ignore[method-assign]


def _in_fp32(conv: nn.Module, x: Tensor) -> Tensor:
    if not x.requires_grad:
        return type(conv).forward(conv, x)
    with torch.autocast("cpu", enabled=False):
        return type(conv).forward(conv, x.float()).to(x.dtype)


def keep_gradients_dense(network: nn.Module) -> None:
    """A concatenation hands back strided gradients, on which the CPU's batch norm is 5x slower."""

    def densify(_norm: nn.Module, _inputs: object, output: Tensor) -> None:
        if output.requires_grad:
            output.register_hook(partial(Tensor.contiguous, memory_format=torch.channels_last))

    for norm in network.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.register_forward_hook(densify)
