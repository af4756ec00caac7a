"""Frames that stay on the GPU. DALI and NVDEC only decode; `Block.stretch` does the rest."""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avpdn_stream.video.colour import yuv_to_rgb
from avpdn_stream.video.geometry import Rect
from avpdn_stream.video.layout import Layout

if TYPE_CHECKING:
    from av import VideoFrame


@cache
def _colour_map(layout: Layout, kind: str, device: torch.device) -> Tensor:
    to_rgb = np.eye(4) if kind == "rgb" else yuv_to_rgb(layout.matrix, layout.full_range)
    if kind == "bt601_rgb":
        to_rgb = to_rgb @ np.linalg.inv(yuv_to_rgb("bt601", False))
    return torch.tensor(to_rgb[:3], dtype=torch.float32, device=device)


class Block:
    """Frames that were decoded together, and are stretched together.

    Each plane is uint8 [frames, rows, columns, channels]. `kind` says what the channels are:
    "yuv", "rgb", or "bt601_rgb" for YUV that was converted as BT.601 whatever its real matrix.
    """

    def __init__(self, planes: Sequence[Tensor], layout: Layout, kind: str) -> None:
        self.planes = [plane[:, ::2] for plane in planes] if layout.interlaced else planes
        self.layout = layout
        self.colour = _colour_map(layout, kind, planes[0].device)
        self.stretched: dict[tuple[Rect, int], Tensor] = {}

    def stretch(self, frames: slice, area: Rect, width: int, height: int) -> Tensor:
        stored = self.layout.stored_area(area)
        width, height = self.layout.turned(width, height)
        resized = []
        for plane in self.planes:
            step = round(self.planes[0].shape[2] / plane.shape[2])  # 2 for chroma
            rows = slice(stored.y1 // step, -(-stored.y2 // step))
            columns = slice(stored.x1 // step, -(-stored.x2 // step))
            crop = plane[frames, rows, columns].permute(0, 3, 1, 2).float()
            resized.append(F.interpolate(crop, (height, width), mode="bilinear", antialias=True))
        channels = torch.cat(resized, 1).permute(0, 2, 3, 1)
        rgb = F.linear(channels, self.colour[:, :3], self.colour[:, 3])
        rgb = rgb.flip(2) if self.layout.mirrored else rgb
        return rgb.round_().clamp_(0, 255).byte().rot90(self.layout.quarter_turns, (1, 2))


class TensorPicture:
    def __init__(self, block: Block, position: int = 0) -> None:
        self.block, self.position = block, position
        self.width, self.height = block.layout.upright_size

    def stretch(self, area: Rect, width: int, height: int) -> Tensor:
        block, position = self.block, self.position
        if width != height:  # not the model's input, so the block's other frames will not ask
            return block.stretch(slice(position, position + 1), area, width, height)[0]
        if (area, width) not in block.stretched:
            block.stretched[area, width] = block.stretch(slice(None), area, width, height)
        return block.stretched[area, width][position]


def picture_of_rgb(rgb: Tensor) -> TensorPicture:
    height, width, _ = rgb.shape
    return TensorPicture(Block([rgb[None]], Layout(width, height), "rgb"))


def picture_of_nv12(frame: "VideoFrame") -> TensorPicture:
    """Copies the planes, so that the decoder gets its surface back at once."""
    planes = []
    for plane in frame.planes:
        samples = torch.from_dlpack(plane.__dlpack__())
        samples = samples.view(torch.uint8)[..., 1::2] if samples.itemsize == 2 else samples
        planes.append(torch.atleast_3d(samples)[None].clone())  # of 10 bits, the upper 8
    return TensorPicture(Block(planes, Layout.of(frame), "yuv"))
