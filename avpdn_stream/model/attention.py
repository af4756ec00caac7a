"""AFIA's adaptive attention (eq. 6-9).

Departs from the paper in two ways: attention stays inside square windows, and the ReLU branch is
divided by the number of keys, without which it swamps the softmax branch and overflows fp16.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.layers import zeroed

Attend = Callable[[Tensor, Tensor, Tensor, int], Tensor]


def mixed_attention(qkv: Tensor, bias: Tensor, mix: Tensor, window: int) -> Tensor:
    """`(mix[0] softmax(S) + mix[1] relu(S) / N) V` in each window, with `S = QK^T / sqrt(d) + B`.

    qkv is [batch, 3 * width, side, side] and bias [heads, N, N], for N = window ** 2.
    Returns [batch, width, side, side].
    """
    _, channels, side, _ = qkv.shape
    heads, keys, _ = bias.shape
    width, across = channels // 3, side // window
    depth = width // heads
    cells = qkv.permute(0, 2, 3, 1).reshape(-1, window, across, window * channels)
    windows = cells.transpose(1, 2).reshape(-1, keys, 3, heads, depth)
    query, key, value = windows.permute(2, 0, 3, 1, 4).unbind()  # [windows, heads, N, depth]
    scores = (query * depth**-0.5) @ key.transpose(2, 3) + bias
    weights = mix[0] * scores.softmax(-1) + mix[1] / keys * scores.relu()
    attended = (weights.to(value.dtype) @ value).transpose(1, 2)  # [windows, N, heads, depth]
    rows = attended.reshape(-1, across, window, window * width).transpose(1, 2)
    return rows.reshape(-1, side, side, width).permute(0, 3, 1, 2)


def relative_position_index(window: int) -> Tensor:
    """For each pair of cells in a window, the table entry of their offset: [N, N]."""
    cell = torch.arange(window**2)
    code = cell // window * (2 * window - 1) + cell % window
    return code[:, None] - code[None, :] + code[-1]


class AdaptiveAttention(nn.Module):
    index: Tensor
    switches: Tensor
    fixed_bias: Tensor | None
    fixed_mix: Tensor | None

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.window = architecture.width, architecture.window
        self.qkv = nn.Sequential(
            nn.Conv2d(width, 3 * width, 1),
            nn.Conv2d(3 * width, 3 * width, 3, padding=1, groups=3 * width),
        )
        self.bias_table = nn.Parameter(torch.zeros(architecture.heads, (2 * self.window - 1) ** 2))
        self.branch_logits = nn.Parameter(torch.zeros(2))
        self.output = zeroed(nn.Conv2d(width, width, 1))
        self.attend: Attend = mixed_attention  # the CUDA engine puts the fused kernel here
        branches = torch.tensor([architecture.dense_attention, architecture.sparse_attention])
        self.register_buffer("switches", branches.float().log(), persistent=False)
        self.register_buffer("index", relative_position_index(self.window), persistent=False)
        self.register_buffer("fixed_bias", None, persistent=False)
        self.register_buffer("fixed_mix", None, persistent=False)

    def bias_and_mix(self) -> tuple[Tensor, Tensor]:
        if self.fixed_bias is not None and self.fixed_mix is not None:
            return self.fixed_bias, self.fixed_mix
        return self.bias_table[:, self.index], (self.branch_logits + self.switches).softmax(0)

    def forward(self, x: Tensor) -> Tensor:
        return self.output(self.attend(self.qkv(x), *self.bias_and_mix(), self.window))

    def fuse(self) -> None:
        self.fixed_bias, self.fixed_mix = (t.detach().contiguous() for t in self.bias_and_mix())
