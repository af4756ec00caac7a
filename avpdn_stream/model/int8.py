"""8-bit arithmetic for the layers that gain from it.

The layers only round their inputs and weights. OpenVINO turns that pattern into integer kernels.
A backbone's channels differ a hundredfold in range, so each is first divided by a scale of its own,
which the weights take up (as in SmoothQuant).
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avpdn_stream.model.architecture import STRIDES, Architecture
from avpdn_stream.model.step import Step
from avpdn_stream.model.weights import ModelInfo

WEIGHT_LEVELS = 63  # each side of zero: with all 8 bits, sums overflow on processors without VNNI
DEPTHWISE_LEVELS = 127  # their sums are wider
# These are MobileNetV3's narrowest layers. Quantising them costs the most, and saves little.
NOT_QUANTISED = ("backbone.blocks.0.0.conv_", "backbone.blocks.1.0.conv_pwl")
HEADROOM = 1.2  # beyond a picture's usual extremes: clipping glare costs more than coarser steps


def _is_depthwise(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Conv2d) and layer.groups == layer.in_channels


def _is_worth_it(layer: nn.Module, x: Tensor, architecture: Architecture) -> bool:
    if isinstance(layer, nn.Linear):
        on_every_cell = x.ndim == 3 and x.shape[1] == sum(
            side**2 for side in architecture.level_sides
        )
        return on_every_cell and layer.out_features == architecture.width
    if _is_depthwise(layer):
        return x.shape[2] > architecture.input_size // STRIDES[1]
    return x.shape[1] > 3  # not the picture itself


@torch.no_grad()
def calibrated(step: Step, info: ModelInfo, batches: Iterable[Tensor]) -> ModelInfo:
    """For a fused network. A range goes by the mean, over batches, of the inputs' extremes."""
    seen: dict[str, list[Tensor]] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor]) -> None:
        if _is_worth_it(layer, x := inputs[0], info.architecture):
            channels = (x.movedim(1, -1) if isinstance(layer, nn.Conv2d) else x).flatten(0, -2)
            seen.setdefault(name, []).append(torch.stack(channels.aminmax(dim=0)))

    hooks = [
        layer.register_forward_pre_hook(partial(note, name))
        for name, layer in step.network.named_modules()
        if isinstance(layer, nn.Conv2d | nn.Linear) and not name.startswith(NOT_QUANTISED)
    ]
    for pixels in batches:
        step(pixels)
    for hook in hooks:
        hook.remove()
    ranges, scales = {}, {}
    for name, each in seen.items():
        ends, layer = torch.stack(each), step.network.get_submodule(name)  # [batches, 2, channels]
        if name.startswith("backbone.") and (layer.groups == 1 or _is_depthwise(layer)):
            scales[name] = [float(f"{scale:.3g}") for scale in _scales(layer, ends).tolist()]
            ends = ends / torch.tensor(scales[name])
        low, high = ends[:, 0].amin(1).mean() * HEADROOM, ends[:, 1].amax(1).mean() * HEADROOM
        ranges[name] = [round(float(low), 4), round(float(high), 4)]
    return replace(info, int8_ranges=ranges, int8_scales=scales)


def _scales(layer: nn.Module, ends: Tensor) -> Tensor:
    assert isinstance(layer, nn.Conv2d)
    peaks = ends.abs().amax(1).quantile(0.98, dim=0)
    scales = peaks.clamp(min=max(1e-6, float(peaks.max()) / 100))
    if not _is_depthwise(layer):  # its weights share a step over these channels: meet half-way
        scales = (scales / layer.weight.abs().amax((0, 2, 3)).clamp(min=1e-4)).sqrt()
    return scales / scales.mean()


def _round_without_drift(rows: Tensor) -> Tensor:
    """Keeps each row's sum, by rounding its closest calls the other way (as in SQuant).

    Inputs are mostly positive, so errors that add up would shift a whole channel.
    """
    rounded = rows.round()
    drift = (rows - rounded).sum(1, keepdim=True).round()
    rank = ((rounded - rows) * drift.sign()).argsort(stable=True).argsort()
    return rounded + drift.sign() * (rank < drift.abs())


class FakeQuantised(nn.Module):
    def __init__(self, layer: nn.Module, ends: list[float], scales: list[float] | None) -> None:
        super().__init__()
        assert isinstance(layer, nn.Conv2d | nn.Linear)
        low, high = min(ends[0], 0), max(ends[1], 1e-4)
        self.layer, self.step = layer, (high - low) / 255
        self.zero = round(-low / self.step)
        self.shrink = None if scales is None else 1 / torch.tensor(scales)[:, None, None]
        if self.shrink is not None:
            layer.weight.data /= self.shrink[:, None] if _is_depthwise(layer) else self.shrink
        levels = DEPTHWISE_LEVELS if _is_depthwise(layer) else WEIGHT_LEVELS
        self.steps = layer.weight.detach().flatten(1).abs().amax(1).clamp(min=1e-8) / levels
        in_steps = _round_without_drift(layer.weight.detach().flatten(1) / self.steps[:, None])
        layer.weight.data = (in_steps * self.steps[:, None]).view(layer.weight.shape)
        self.zeros = torch.zeros(len(self.steps), dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        if isinstance(self.layer, nn.Conv2d):
            return self.layer._conv_forward(*self._rounded(x), self.layer.bias)
        # Without VNNI, an 8-bit linear layer takes twice as long as the same 1x1 convolution.
        cells = F.conv2d(*self._rounded(x[:, None].permute(0, 3, 1, 2)), self.layer.bias)
        return cells.permute(0, 2, 3, 1)[:, 0]

    def _rounded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x if self.shrink is None else x * self.shrink
        x = torch.fake_quantize_per_tensor_affine(x, self.step, self.zero, 0, 255)
        weight = self.layer.weight
        kernel = weight if weight.ndim == 4 else weight[..., None, None]
        return x, torch.fake_quantize_per_channel_affine(
            kernel, self.steps, self.zeros, 0, -128, 127
        )


def quantise(network: nn.Module, info: ModelInfo) -> None:
    """In place, on a fused network."""
    for name, ends in info.int8_ranges.items():
        rounded = FakeQuantised(network.get_submodule(name), ends, info.int8_scales.get(name))
        network.set_submodule(name, rounded)
