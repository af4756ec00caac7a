"""RT-DETR's hybrid encoder: self-attention on P5, then top-down and bottom-up fusion."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.layers import ConvNorm, SelfAttention, mlp


def sine_positions(side: int, width: int) -> Tensor:
    """[side * side, width]: sine and cosine of the row, then of the column."""
    frequencies = 10000.0 ** -(torch.arange(width // 4, dtype=torch.float64) / (width // 4))
    cell = torch.arange(side * side)
    rows, columns = (cell // side)[:, None] * frequencies, (cell % side)[:, None] * frequencies
    return torch.cat([rows.sin(), rows.cos(), columns.sin(), columns.cos()], 1).float()


class GlobalAttention(nn.Module):
    """RT-DETR's AIFI: one post-norm transformer layer over a whole feature map."""

    positions: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.attention = SelfAttention(width, architecture.heads)
        self.attention_norm = nn.LayerNorm(width)
        self.feedforward = mlp(width, architecture.feedforward_width, width, activation=nn.GELU)
        self.feedforward_norm = nn.LayerNorm(width)
        positions = sine_positions(architecture.level_sides[-1], width)
        self.register_buffer("positions", positions, persistent=False)

    def forward(self, level: Tensor) -> Tensor:
        x = level.flatten(2).transpose(1, 2)
        x = self.attention_norm(x + self.attention(x, self.positions))
        x = self.feedforward_norm(x + self.feedforward(x))
        return x.unflatten(1, level.shape[2:]).permute(0, 3, 1, 2)


class RepBlock(nn.Module):
    """A 3x3 and a 1x1 side by side in training, one 3x3 once fused."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide = ConvNorm(width, width, 3, activate=False)
        self.point: ConvNorm | None = ConvNorm(width, width, 1, activate=False)

    def forward(self, x: Tensor) -> Tensor:
        return F.silu(self.wide(x) if self.point is None else self.wide(x) + self.point(x))

    def fuse(self) -> None:
        if self.point is None:
            return
        self.wide.fuse()
        self.point.fuse()
        wide, point = self.wide.conv, self.point.conv
        assert wide.bias is not None and point.bias is not None
        wide.weight.data += F.pad(point.weight.data, (1, 1, 1, 1))
        wide.bias.data += point.bias.data
        self.point = None


class Fusion(nn.Module):
    """Merges two feature maps of one size (RT-DETR's CSPRepLayer)."""

    def __init__(self, width: int, inner: int) -> None:
        super().__init__()
        self.enter = ConvNorm(2 * width, inner, 1)
        self.bypass = ConvNorm(2 * width, inner, 1)
        self.blocks = nn.Sequential(*(RepBlock(inner) for _ in range(3)))
        self.leave = nn.Identity() if inner == width else ConvNorm(inner, width, 1)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        both = torch.cat([first, second], 1)
        return self.leave(self.blocks(self.enter(both)) + self.bypass(both))


class HybridEncoder(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, inner = architecture.width, architecture.fusion_width
        self.attention = GlobalAttention(architecture)
        self.lateral = nn.ModuleList(ConvNorm(width, width, 1) for _ in range(2))
        self.top_down = nn.ModuleList(Fusion(width, inner) for _ in range(2))
        self.downsample = nn.ModuleList(ConvNorm(width, width, 3, stride=2) for _ in range(2))
        self.bottom_up = nn.ModuleList(Fusion(width, inner) for _ in range(2))

    def forward(self, p3: Tensor, p4: Tensor, p5: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        p5 = self.lateral[0](self.attention(p5))
        p4 = self.lateral[1](self.top_down[0](F.interpolate(p5, scale_factor=2.0), p4))
        p3 = self.top_down[1](F.interpolate(p4, scale_factor=2.0), p3)
        p4 = self.bottom_up[0](self.downsample[0](p3), p4)
        p5 = self.bottom_up[1](self.downsample[1](p4), p5)
        return p3, p4, p5
