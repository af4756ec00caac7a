"""RT-DETR's query selection and decoder.

Boxes travel between layers as fp32 logits, where RT-DETR takes a sigmoid and inverts it again. The
result is the same, and it survives half precision.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.deformable import DeformableAttention
from avpdn_stream.model.layers import SelfAttention, mlp, zeroed

LOGIT_LIMIT = math.log(1e5)  # where RT-DETR's inverse sigmoid saturates
PRIOR = 0.01  # the score of an untrained query


class Prediction(NamedTuple):
    logits: Tensor  # [batch, queries, classes]
    cxcywh: Tensor  # [batch, queries, 4], as fractions of the picture


class NoisedQueries(NamedTuple):
    """Denoising queries for training. They go in front of the selected ones."""

    labels: Tensor  # [batch, noised]; the number of classes marks padding
    cxcywh: Tensor  # [batch, noised, 4]
    visible: Tensor  # [noised + queries, noised + queries]: may the row attend to the column?


def anchor_boxes(sides: tuple[int, ...]) -> Tensor:
    """One cxcywh box for each cell of each level: [cells, 4]."""
    levels = []
    for level, side in enumerate(sides):
        steps = (torch.arange(side) + 0.5) / side
        centres = torch.cartesian_prod(steps, steps).flip(1)
        levels.append(torch.cat([centres, torch.full_like(centres, 0.05 * 2**level)], 1))
    return torch.cat(levels)


class Head(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.score = nn.Linear(width, classes)
        self.box = mlp(width, width, width, 4)
        nn.init.constant_(self.score.bias, math.log(PRIOR / (1 - PRIOR)))
        zeroed(self.box[-1])


class DecoderLayer(nn.Module):
    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        width = architecture.width
        self.attention = SelfAttention(width, architecture.heads)
        self.attention_norm = nn.LayerNorm(width)
        self.sampling = DeformableAttention(architecture)
        self.sampling_norm = nn.LayerNorm(width)
        self.feedforward = mlp(width, architecture.feedforward_width, width)
        self.feedforward_norm = nn.LayerNorm(width)

    def forward(
        self, x: Tensor, position: Tensor, cxcywh: Tensor, memory: Tensor, visible: Tensor | None
    ) -> Tensor:
        x = self.attention_norm(x + self.attention(x, position, visible))
        x = self.sampling_norm(x + self.sampling(x + position, cxcywh, memory))
        # Trained RT-DETR decoders can overflow fp16 here; the norm undoes the scale anyway.
        limit = torch.finfo(torch.float16).max
        return self.feedforward_norm((x + self.feedforward(x)).clamp(-limit, limit))


class Decoder(nn.Module):
    anchor_logits: Tensor
    anchor_valid: Tensor

    def __init__(self, architecture: Architecture, classes: int) -> None:
        super().__init__()
        width, depth = architecture.width, architecture.decoder_layers
        self.queries = architecture.queries
        self.cell_embedding = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.cell_head = Head(width, classes)
        self.label_embedding = nn.Embedding(classes + 1, width, padding_idx=classes)
        self.position = mlp(4, 2 * width, width)
        self.layers = nn.ModuleList(DecoderLayer(architecture) for _ in range(depth))
        self.heads = nn.ModuleList(Head(width, classes) for _ in range(depth))
        anchors = anchor_boxes(architecture.level_sides)
        valid = ((anchors > 0.01) & (anchors < 0.99)).all(1, keepdim=True)
        self.register_buffer("anchor_logits", anchors.logit().where(valid, 1e4), persistent=False)
        self.register_buffer("anchor_valid", valid, persistent=False)

    def score_cells(self, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Each cell's embedding and its class logits, by which the queries are selected."""
        cells = self.cell_embedding(memory * self.anchor_valid)
        return cells, self.cell_head.score(cells)

    def forward(self, memory: Tensor, noised: NoisedQueries | None = None) -> list[Prediction]:
        """The last layer's prediction; in training, every cell's and then every layer's."""
        cells, cell_logits = self.score_cells(memory)
        best = cell_logits.amax(2).topk(self.queries).indices  # [batch, queries]
        x = _pick(cells, best).detach()
        box_logits = self.cell_head.box(x).float() + self.anchor_logits[best]
        predictions = []
        if self.training:
            predictions.append(Prediction(cell_logits, self._cell_boxes(cells, cell_logits)))
        visible = None
        if noised is not None:
            x = torch.cat([self.label_embedding(noised.labels), x], 1)
            box_logits = torch.cat([noised.cxcywh.logit(1e-5), box_logits], 1)
            visible = noised.visible
        for layer, head in zip(self.layers, self.heads, strict=True):
            assert isinstance(head, Head)
            box_logits = box_logits.detach().clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
            cxcywh = box_logits.sigmoid()
            x = layer(x, self.position(cxcywh.to(x.dtype)), cxcywh, memory, visible)
            box_logits = box_logits + head.box(x).float()
            if self.training or head is self.heads[-1]:
                predictions.append(Prediction(head.score(x), box_logits.sigmoid()))
        return predictions

    def _cell_boxes(self, cells: Tensor, logits: Tensor) -> Tensor:
        """Only the likelier cells get a box of their own. The rest keep their anchors."""
        likely = logits.amax(2).topk(min(4 * self.queries, cells.shape[1])).indices
        moves = self.cell_head.box(_pick(cells, likely)).float()
        anchors = self.anchor_logits.expand(len(cells), -1, -1)
        return anchors.scatter_add(1, likely[..., None].expand(-1, -1, 4), moves).sigmoid()


def _pick(cells: Tensor, chosen: Tensor) -> Tensor:
    return cells.gather(1, chosen[..., None].expand(-1, -1, cells.shape[2]))
