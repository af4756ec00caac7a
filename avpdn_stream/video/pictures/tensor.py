"""Frames that stay on the GPU. DALI and NVDEC only decode; torch does the rest.

All of it runs on the default stream. The model has another, so a thumbnail never waits for it.
"""

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avpdn_stream.core.boxes import Rect
from avpdn_stream.core.picture import resize_steps
from avpdn_stream.video.pictures.layout import Layout, yuv_to_rgb

if TYPE_CHECKING:
    from av import VideoFrame


@cache
def _colour_map(layout: Layout, kind: str, device: torch.device) -> Tensor:
    to_rgb = np.eye(4) if kind == "rgb" else yuv_to_rgb(layout.matrix, layout.full_range)
    if kind == "bt601_rgb":
        to_rgb = to_rgb @ np.linalg.inv(yuv_to_rgb("bt601", False))
    return torch.tensor(to_rgb[:3], dtype=torch.float32, device=device)


class Block:
    """Frames that were decoded together, and are resized together.

    Each plane is uint8 [frames, rows, columns, channels]. `kind` says what the channels are:
    "yuv", "rgb", or "bt601_rgb" for YUV that was converted as BT.601 whatever its real matrix.
    """

    def __init__(self, planes: Sequence[Tensor], layout: Layout, kind: str) -> None:
        self.planes = planes
        self.layout = layout
        self.colour = _colour_map(layout, kind, planes[0].device)
        self.resized: dict[tuple[Rect, int], Sequence[Tensor]] = {}

    def crop_and_resize(self, frames: slice, area: Rect, width: int, height: int) -> Tensor:
        size, resized = self.layout.turned(width, height), []
        for crop in self.layout.crop([plane[frames] for plane in self.planes], area, axis=1):
            crop = crop.permute(0, 3, 1, 2).float()
            for columns, rows in resize_steps((crop.shape[3], crop.shape[2]), size):
                crop = F.interpolate(crop, (rows, columns), mode="bilinear")
            resized.append(crop)
        channels = torch.cat(resized, 1).permute(0, 2, 3, 1)
        rgb = F.linear(channels, self.colour[:, :3], self.colour[:, 3])
        rgb = rgb.flip(2) if self.layout.mirrored else rgb
        return rgb.round_().clamp_(0, 255).byte().rot90(self.layout.quarter_turns, (1, 2))


class TensorPicture:
    def __init__(self, block: Block, position: int = 0) -> None:
        self.block, self.position = block, position
        self.width, self.height = block.layout.upright_size

    def crop_and_resize(self, area: Rect, width: int, height: int) -> Tensor:
        block, position = self.block, self.position
        # Only the model's input is square, and only that will be asked of the other frames too.
        if width != height:
            return block.crop_and_resize(slice(position, position + 1), area, width, height)[0]
        if (resized := block.resized.get((area, width))) is None:
            resized = block.crop_and_resize(slice(None), area, width, height).unbind()
            block.resized[area, width] = resized
        return resized[position]


def picture_of_rgb(rgb: Tensor) -> TensorPicture:
    height, width, _ = rgb.shape
    return TensorPicture(Block([rgb[None]], Layout(width, height), "rgb"))


def picture_of_nv12(frame: "VideoFrame") -> TensorPicture:
    """Copies the planes, so that the decoder gets its surface back at once."""
    planes = []
    for plane in frame.planes:
        samples = torch.from_dlpack(plane.__dlpack__())
        # Of 10 bits, the upper 8 are kept.
        samples = samples.view(torch.uint8)[..., 1::2] if samples.itemsize == 2 else samples
        planes.append(torch.atleast_3d(samples)[None].clone())
    return TensorPicture(Block(planes, Layout.of(frame), "yuv"))
