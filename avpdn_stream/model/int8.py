"""8-bit arithmetic for the layers that gain most from it and bear it well.

The layers only round their inputs and weights. OpenVINO turns that pattern into integer kernels.
"""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from avpdn_stream.model.architecture import STRIDES, Architecture
from avpdn_stream.model.step import Step
from avpdn_stream.model.weights import Ranges

WEIGHT_LEVELS = 63  # each side of zero: with all 8 bits, sums overflow on processors without VNNI


def _is_worth_it(name: str, layer: nn.Module, x: Tensor, architecture: Architecture) -> bool:
    if isinstance(layer, nn.Linear):
        on_every_cell = x.shape[1] == sum(side**2 for side in architecture.level_sides)
        return on_every_cell and layer.out_features == architecture.width
    # The backbone's first stages and depthwise convolutions are where accuracy would be lost.
    early = name.startswith("backbone.") and x.shape[2] > architecture.input_size // STRIDES[1]
    return isinstance(layer, nn.Conv2d) and layer.groups == 1 and x.shape[2] > 1 and not early


@torch.no_grad()
def measure_ranges(step: Step, architecture: Architecture, batches: Iterable[Tensor]) -> Ranges:
    """For a fused network: the mean, over batches, of each layer's least and greatest input."""
    seen: dict[str, list[list[float]]] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if _is_worth_it(name, layer, inputs[0], architecture):
            seen.setdefault(name, []).append([float(end) for end in inputs[0].aminmax()])

    hooks = [
        layer.register_forward_pre_hook(partial(note, name))
        for name, layer in step.network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear)
    ]
    for pixels in batches:
        step(pixels)
    for hook in hooks:
        hook.remove()
    return {name: np.mean(ends, 0).round(4).tolist() for name, ends in seen.items()}


class Rounded(nn.Module):
    def __init__(self, layer: nn.Module, low: float, high: float) -> None:
        super().__init__()
        assert isinstance(layer, nn.Conv2d | nn.Linear)
        low, high = min(low, 0), max(high, 1e-4)
        self.layer, self.step = layer, (high - low) / 255
        self.zero = round(-low / self.step)
        self.steps = layer.weight.detach().flatten(1).abs().amax(1).clamp(min=1e-8) / WEIGHT_LEVELS
        self.zeros = torch.zeros(len(self.steps), dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x, self.step, self.zero, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(
            self.layer.weight, self.steps, self.zeros, 0, -128, 127
        )
        if isinstance(self.layer, nn.Conv2d):
            return self.layer._conv_forward(x, weight, self.layer.bias)
        return nn.functional.linear(x, weight, self.layer.bias)


def quantise(network: nn.Module, ranges: Ranges) -> None:
    """In place, on a fused network."""
    for name, (low, high) in ranges.items():
        network.set_submodule(name, Rounded(network.get_submodule(name), low, high))
