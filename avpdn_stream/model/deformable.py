"""Multi-scale deformable attention: each query reads a few points in and around its box."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.layers import zeroed

POINTS = 4  # per head and level


class DeformableAttention(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, self.heads = architecture.width, architecture.heads
        self.sides = architecture.level_sides
        samples = self.heads * len(self.sides) * POINTS
        self.offsets = zeroed(nn.Linear(width, 2 * samples))
        self.weights = zeroed(nn.Linear(width, samples))
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        for projection in (self.value, self.output):
            nn.init.xavier_uniform_(projection.weight)
            nn.init.zeros_(projection.bias)
        # Each head starts by looking along its own ray, from the box's centre to its edge.
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        rays = F.normalize(torch.stack([angles.cos(), angles.sin()], 1), p=math.inf)
        points = rays[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
        self.offsets.bias.data = points.repeat(1, len(self.sides), 1, 1).flatten()

    def forward(self, queries: Tensor, cxcywh: Tensor, memory: Tensor) -> Tensor:
        """queries [batch, Q, width]; cxcywh [batch, Q, 4]; memory [batch, cells, width]."""
        _, count, width = queries.shape
        centre, size = cxcywh[:, :, None].split(2, -1)
        offsets = self.offsets(queries).unflatten(2, (-1, 2))
        grid = (2 * centre - 1) + offsets * (size / POINTS)  # -1 to 1 across the picture
        grid = grid.unflatten(2, (self.heads, -1, POINTS)).transpose(1, 2).flatten(0, 1)
        values = self.value(memory).transpose(1, 2).split([side**2 for side in self.sides], 2)
        # Sampled in the grid's fp32: half-precision coordinates would blur small boxes.
        samples = [
            F.grid_sample(
                value.reshape(-1, width // self.heads, side, side).to(grid.dtype),
                level_grid,
                align_corners=False,
            )
            for value, side, level_grid in zip(values, self.sides, grid.unbind(2), strict=True)
        ]  # each [batch * heads, depth, Q, POINTS]
        weights = self.weights(queries).unflatten(2, (self.heads, -1)).softmax(-1)
        weights = weights.transpose(1, 2).flatten(0, 1)[:, None]
        read = (torch.cat(samples, 3) * weights).sum(3).reshape(-1, width, count)
        return self.output(read.transpose(1, 2).to(queries.dtype))
