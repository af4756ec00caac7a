"""Keeps a training step on the fast kernels of its hardware."""

from functools import partial

import torch
from torch import Tensor, nn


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
        if not isinstance(conv, nn.Conv2d) or not conv.weight.requires_grad:
            continue
        if conv.groups == conv.in_channels and (
            conv.stride != (1, 1) or conv.kernel_size != (3, 3)
        ):
            conv.forward = partial(_in_fp32, conv)  # type: ignore[method-assign]


def _in_fp32(conv: nn.Module, x: Tensor) -> Tensor:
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
