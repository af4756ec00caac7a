"""AVPDN: backbone, projections, AFE blocks, hybrid encoder, decoder.

The fifth AFE block of the paper's Figure 2, after the decoder, is in no equation and is left out.
The scene head is our addition: it classifies the whole picture from the backbone's last level.
"""

from typing import NamedTuple

import timm
import torch
from torch import Tensor, nn

from avpdn_stream.model.afe import AFEBlock
from avpdn_stream.model.architecture import SCENES, STRIDES, Architecture
from avpdn_stream.model.decoder import Decoder
from avpdn_stream.model.encoder import HybridEncoder
from avpdn_stream.model.layers import ConvNorm, mlp


class Encoded(NamedTuple):
    memory: Tensor  # [batch, cells of P3 to P5, width]
    scene_logits: Tensor | None  # [batch, scenes], if the network has a scene head


class Output(NamedTuple):
    logits: Tensor  # [batch, queries, classes]
    cxcywh: Tensor  # [batch, queries, 4], as fractions of the picture
    scene_logits: Tensor | None


class AVPDN(nn.Module):
    def __init__(
        self, architecture: Architecture, classes: int, *, imagenet_backbone: bool = False
    ) -> None:
        super().__init__()
        width = architecture.width
        backbone = timm.create_model(
            architecture.backbone,
            pretrained=imagenet_backbone,
            features_only=True,
            out_indices=(2, 3, 4),
        )
        levels = backbone.feature_info
        assert isinstance(levels, timm.models.FeatureInfo)
        if tuple(levels.reduction()) != STRIDES:
            raise ValueError(f"backbone {architecture.backbone} has no levels at strides {STRIDES}")
        self.backbone = backbone
        self.projections = nn.ModuleList(
            ConvNorm(channels, width, 1, activate=False) for channels in levels.channels()
        )
        self.afe = nn.ModuleList(
            nn.Sequential(*(AFEBlock(architecture) for _ in range(blocks)))
            for blocks in architecture.afe_blocks
        )
        self.encoder = HybridEncoder(architecture)
        self.memory_projections = nn.ModuleList(
            ConvNorm(width, width, 1, activate=False) for _ in STRIDES
        )
        self.decoder = Decoder(architecture, classes)
        self.scene_head = None
        if architecture.scene_head:
            self.scene_head = mlp(levels.channels()[-1], width // 2, len(SCENES))

    def encode(self, images: Tensor) -> Encoded:
        """Takes normalised images, [batch, 3, size, size]."""
        features = self.backbone(images)
        stages = zip(self.afe, self.projections, features, strict=True)
        levels = self.encoder(*(enhance(project(level)) for enhance, project, level in stages))
        projected = zip(self.memory_projections, levels, strict=True)
        memory = torch.cat([project(x).flatten(2).transpose(1, 2) for project, x in projected], 1)
        if self.scene_head is None:
            return Encoded(memory, None)
        return Encoded(memory, self.scene_head(features[-1].mean((2, 3))))

    def forward(self, images: Tensor) -> Output:
        memory, scene_logits = self.encode(images)
        logits, cxcywh = self.decoder(memory)[-1]
        return Output(logits, cxcywh, scene_logits)
