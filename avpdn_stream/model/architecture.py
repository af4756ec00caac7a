"""The numbers that define an AVPDN network. Imports no torch."""

from dataclasses import dataclass
from typing import Final

STRIDES = (8, 16, 32)  # of P3, P4, P5
# The classes of the scene head, in its order.
SCENES: Final = ("inside", "outside", "blank")


@dataclass(frozen=True, kw_only=True)
class Architecture:
    backbone: str  # a timm model name
    input_size: int
    width: int
    heads: int
    feedforward_width: int
    fusion_width: int  # inside the hybrid encoder's fusion blocks
    decoder_layers: int
    queries: int
    afe_blocks: tuple[int, int, int]  # on P3, P4, P5
    afe_width: int  # of the 3x3 stacks
    afe_groups: int
    window: int  # side of AFIA's attention window, in cells
    scene_head: bool = False
    # The switches of the paper's Table 3.
    channel_shuffle: bool = True
    dense_attention: bool = True
    sparse_attention: bool = True
    saci: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "afe_blocks", tuple(self.afe_blocks))  # files hold lists
        # The name comes from users' files, and timm would fetch one like "hf-hub:owner/repo".
        if not self.backbone.replace(".", "_").isidentifier():
            raise ValueError(f"backbone must be a timm model name, not {self.backbone!r}")
        if self.input_size <= 0 or self.input_size % STRIDES[-1]:
            raise ValueError(f"input_size must be a multiple of 32, not {self.input_size}")
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")
        for side, blocks in zip(self.level_sides, self.afe_blocks, strict=True):
            if blocks and side % self.window:
                raise ValueError(f"window ({self.window}) must divide the feature map's {side}")

    @property
    def level_sides(self) -> tuple[int, ...]:
        return tuple(self.input_size // stride for stride in STRIDES)
