"""The Adaptive Feature Enhancement block: AFIA, then SACI (eq. 5, 10-13).

The paper leaves the 3x3 stacks open. Ours are narrow and grouped, with norm and activation between
layers. Each branch ends in a convolution that starts at zero, so a fresh block is the identity.
"""

from timm.layers import LayerNorm2d
from torch import Tensor, nn

from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.attention import AdaptiveAttention
from avpdn_stream.model.layers import ConvNorm, zeroed

DILATIONS = (2, 3)


class ShuffleBranch(nn.Module):
    """Eq. 5. The 1x1 is grouped too: a full one would undo the shuffle."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, inner = architecture.width, architecture.afe_width
        self.groups = groups = architecture.afe_groups
        self.reduce = nn.Conv2d(width, inner, 1, groups=groups)
        self.stack = nn.Sequential(
            ConvNorm(inner, inner, 3, groups=groups),
            ConvNorm(inner, inner, 3, groups=groups),
            zeroed(nn.Conv2d(inner, width, 3, padding=1, groups=groups)),
        )

    def forward(self, x: Tensor) -> Tensor:
        # Channels are last in memory on every fast path, so shuffle them there.
        grouped = x.permute(0, 2, 3, 1).unflatten(3, (self.groups, -1))
        shuffled = grouped.transpose(3, 4).flatten(3).permute(0, 3, 1, 2)
        return self.stack(self.reduce(shuffled))


class AFIA(nn.Module):
    """Eq. 10: the sum of the shuffle branch and the attention branch."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.branches = nn.ModuleDict()
        if architecture.channel_shuffle:
            self.branches["shuffle"] = ShuffleBranch(architecture)
        if architecture.dense_attention or architecture.sparse_attention:
            self.branches["attention"] = AdaptiveAttention(architecture)

    def forward(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.branches.values())
        return sum(others, first)


class SACI(nn.Module):
    """Eq. 11-13: dilated context, gated by a ReLU branch."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width, inner, groups = architecture.width, architecture.afe_width, architecture.afe_groups
        self.reduce = nn.Conv2d(width, inner, 1)
        self.near, self.far = (
            zeroed(nn.Conv2d(inner, width, 3, padding=rate, dilation=rate, groups=groups))
            for rate in DILATIONS
        )
        # Not zeroed: with both factors at zero neither would get a gradient.
        self.gate = nn.Sequential(
            nn.Conv2d(width, inner, 1),
            *(ConvNorm(inner, inner, 3, groups=groups) for _ in range(3)),
            nn.Conv2d(inner, width, 1),
        )

    def forward(self, x: Tensor) -> Tensor:
        reduced = self.reduce(x)
        return (self.near(reduced) + self.far(reduced)) * self.gate(x).relu()


class AFEBlock(nn.Module):
    """`x += AFIA(LN(x)); x += SACI(LN(x))`, less the parts that are switched off."""

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.parts = nn.ModuleDict()
        afia = AFIA(architecture)
        if afia.branches:
            self.parts["afia"] = nn.Sequential(LayerNorm2d(architecture.width), afia)
        if architecture.saci:
            self.parts["saci"] = nn.Sequential(LayerNorm2d(architecture.width), SACI(architecture))

    def forward(self, x: Tensor) -> Tensor:
        for part in self.parts.values():
            x = x + part(x)
        return x
