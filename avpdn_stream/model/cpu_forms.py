"""Other forms of a fused network's layers, which give the same and suit a CPU runtime better."""

import torch
import torch.nn.functional as F
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from avpdn_stream.model.deformable import POINTS, DeformableAttention
from avpdn_stream.model.step import Normalise, Step


class SummedRows(nn.Module):
    """Deformable attention as a weighted sum of rows: grid_sample needs the values transposed."""

    sides: Tensor
    first_rows: Tensor

    def __init__(self, attention: DeformableAttention) -> None:
        super().__init__()
        self.attention, heads = attention, attention.heads
        sides = torch.tensor(attention.sides).repeat_interleave(POINTS).repeat(heads)
        starts = torch.tensor([0, *attention.sides[:-1]]).square().cumsum(0)
        first_rows = heads * starts.repeat_interleave(POINTS) + torch.arange(heads)[:, None]
        self.register_buffer("sides", sides.float())  # for each sample: [heads * levels * POINTS]
        self.register_buffer("first_rows", first_rows.flatten().float())

    def forward(self, queries: Tensor, cxcywh: Tensor, memory: Tensor) -> Tensor:
        """For a batch of one."""
        attention, count, sides = self.attention, queries.shape[1], self.sides
        heads = attention.heads
        centre, size = cxcywh.view(count, 2, 2, 1, 1).unbind(1)
        offsets = attention.offsets(queries).view(count, 1, -1, 2).permute(0, 3, 1, 2)
        place = (centre + offsets * (size / (2 * POINTS))) * sides - 0.5  # in cells
        near = place.floor() + torch.tensor([[0.0], [1.0]])  # [Q, x and y, 2 neighbours, samples]
        cell = torch.minimum(near.clamp(min=0), sides - 1)
        # A neighbour beyond the edge has moved by a cell or more, which takes its share to zero.
        share = (1 - (place - near).abs() - (near - cell).abs()).clamp(min=0)
        (x, y), (x_share, y_share) = cell.split(1, 1), share.split(1, 1)
        rows = (y.transpose(1, 2) * sides + x) * heads + self.first_rows
        weights = attention.weights(queries).view(count, heads, -1).softmax(-1)
        weights = y_share.transpose(1, 2) * x_share * weights.view(count, 1, 1, -1)
        values = attention.value(memory).view(-1, memory.shape[2] // heads)
        bags = (count * 4 * heads, -1)  # for each query, corner and head
        read = F.embedding_bag(
            rows.int().reshape(bags), values, mode="sum", per_sample_weights=weights.reshape(bags)
        )
        return attention.output(read.view(1, count, 4, -1).sum(2))


class ChannelNorm(nn.Module):
    """LayerNorm2d by convolutions, around which the runtime does not transpose the map."""

    def __init__(self, norm: LayerNorm2d) -> None:
        super().__init__()
        self.norm = norm
        self.average = nn.Parameter(
            torch.full_like(norm.weight, 1 / len(norm.weight)).view(1, -1, 1, 1)
        )

    def forward(self, x: Tensor) -> Tensor:
        centred = x - F.conv2d(x, self.average)
        spread = (F.conv2d(centred * centred, self.average) + self.norm.eps).rsqrt()
        return centred * spread * self.norm.weight[:, None, None] + self.norm.bias[:, None, None]


class NormaliseRows(nn.Module):
    """Along whole rows of pixels, which leaves them in the order that the first layer reads."""

    def __init__(self, normalise: Normalise, side: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(normalise.scale.flatten().repeat(side))
        self.shift = nn.Parameter(normalise.shift.flatten().repeat(side))

    def forward(self, pixels: Tensor) -> Tensor:
        rows = pixels.flatten(2).float() * self.scale + self.shift
        return rows.view(pixels.shape).permute(0, 3, 1, 2)


def use_cpu_forms(step: Step, side: int) -> None:
    """Not for bf16, which cannot count rows exactly."""
    for name, module in list(step.named_modules()):
        if isinstance(module, DeformableAttention):
            step.set_submodule(name, SummedRows(module))
        elif isinstance(module, LayerNorm2d):
            step.set_submodule(name, ChannelNorm(module))
        elif isinstance(module, Normalise):
            step.set_submodule(name, NormaliseRows(module, side))
