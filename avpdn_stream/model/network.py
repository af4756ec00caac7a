"""AVPDN: backbone, projections, AFE blocks, hybrid encoder, decoder.

The fifth AFE block of the paper's Figure 2, after the decoder, is in no equation and is left out.
"""

import timm
import torch
from torch import Tensor, nn

from avpdn_stream.model.afe import AFEBlock
from avpdn_stream.model.architecture import STRIDES, Architecture
from avpdn_stream.model.decoder import Decoder, Prediction
from avpdn_stream.model.encoder import HybridEncoder
from avpdn_stream.model.layers import ConvNorm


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

    def encode(self, images: Tensor) -> Tensor:
        """Normalised images [batch, 3, size, size] to the cells of P3-P5, [batch, cells, width]."""
        stages = zip(self.afe, self.projections, self.backbone(images), strict=True)
        levels = self.encoder(*(enhance(project(level)) for enhance, project, level in stages))
        projected = zip(self.memory_projections, levels, strict=True)
        return torch.cat([project(x).flatten(2).transpose(1, 2) for project, x in projected], 1)

    def forward(self, images: Tensor) -> Prediction:
        return self.decoder(self.encode(images))[-1]
