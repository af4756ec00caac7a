"""The backbone: a timm model that gives one feature map for each of P3, P4 and P5."""

from typing import cast

import timm
import torch.nn.functional as F
from timm.models import FeatureInfo, VisionTransformer
from torch import Tensor, nn

from avpdn_stream.model.architecture import STRIDES, Architecture

PATCHES_PER_P5_CELL = 3  # Across. A patch then covers about 11 pixels of the input.
DROP_PATH = 0.1


class PatchPyramid(nn.Module):
    """A vision transformer has one grid of patches, which is resized to each level (as in ViTDet).

    It is too slow to run on a CPU, but generalises well, so it serves as a teacher.
    """

    def __init__(self, architecture: Architecture, *, pretrained: bool) -> None:
        super().__init__()
        self.sides = architecture.level_sides
        options = {"pretrained": pretrained, "num_classes": 0, "drop_path_rate": DROP_PATH}
        vit = timm.create_model(architecture.backbone, **options)  # type: ignore[arg-type]
        assert isinstance(vit, VisionTransformer)
        self.side = PATCHES_PER_P5_CELL * self.sides[-1] * vit.patch_embed.patch_size[0]
        vit.set_input_size((self.side, self.side))
        self.vit = vit

    def forward(self, images: Tensor) -> list[Tensor]:
        images = F.interpolate(images, self.side, mode="bilinear")
        blocks = [2 * len(self.vit.blocks) // 3 - 1, -1]
        maps = self.vit.forward_intermediates(images, blocks, norm=True, intermediates_only=True)
        middle, last = cast("list[Tensor]", maps)
        fine = F.interpolate(middle, self.sides[0], mode="bilinear")
        return [fine, *(F.adaptive_avg_pool2d(last, side) for side in self.sides[1:])]


def build_backbone(architecture: Architecture, *, pretrained: bool) -> tuple[nn.Module, list[int]]:
    """Returns it with the number of channels at each level."""
    name = architecture.backbone
    if name.startswith("vit_"):
        pyramid = PatchPyramid(architecture, pretrained=pretrained)
        return pyramid, [pyramid.vit.embed_dim] * len(STRIDES)
    backbone = timm.create_model(name, pretrained, features_only=True, out_indices=(2, 3, 4))
    levels = backbone.feature_info
    assert isinstance(levels, FeatureInfo)
    if tuple(levels.reduction()) != STRIDES:
        raise ValueError(f"backbone {name} has no levels at strides {STRIDES}")
    return backbone, levels.channels()
