"""The fixed-shape step that every engine runs: pixels in, scored boxes out."""

import torch
from torch import Tensor, nn

from avpdn_stream.model.network import AVPDN
from avpdn_stream.model.weights import ModelInfo


class Normalise(nn.Module):
    """uint8 [batch, size, size, 3] to fp32 [batch, 3, size, size], with channels last in memory."""

    scale: Tensor
    shift: Tensor

    def __init__(self, info: ModelInfo) -> None:
        super().__init__()
        mean, std = torch.tensor(info.mean)[:, None, None], torch.tensor(info.std)[:, None, None]
        self.register_buffer("scale", 1 / (255 * std))
        self.register_buffer("shift", -mean / std)

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels.permute(0, 3, 1, 2).float() * self.scale + self.shift


class Step(nn.Module):
    def __init__(self, network: AVPDN, info: ModelInfo) -> None:
        super().__init__()
        self.normalise = Normalise(info)
        self.network = network
        self.dtype = torch.float32

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """The fields of `engine.base.Outputs`, in fp32. Without a scene head there is only one."""
        logits, cxcywh, scene_logits = self.network(self.normalise(pixels).to(self.dtype))
        centre, size = cxcywh.split(2, 2)
        # A sigmoid would turn an overflow into a confident 0 or 1; the product makes it NaN.
        scores = logits.float().sigmoid() + logits.float() * 0
        detections = torch.cat([centre - size / 2, centre + size / 2, scores], 2)
        if scene_logits is None:
            return (detections,)
        return detections, scene_logits.float().softmax(1)

    def to_half(self) -> "Step":
        """Half precision for all but the box arithmetic."""
        anchors = self.network.decoder.anchor_logits
        self.network.half()
        self.network.decoder.anchor_logits = anchors
        self.dtype = torch.float16
        return self
