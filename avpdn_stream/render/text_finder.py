"""Finds writing on a picture with a very small convolutional network.

Contrast alone cannot tell a white letter from a glint. `training/text_finder.py` makes the weights.
"""

from functools import cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import load_file

from avpdn_stream.core.boxes import Pixels

WEIGHTS = Path(__file__).with_suffix(".safetensors")
# Each layer has its channels, the height and width of its kernel, and its stride.
LAYERS = (
    *((12, 4, 4, 2), (24, 4, 4, 2), (24, 3, 3, 1), (32, 4, 4, 2)),
    *((32, 3, 5, 1), (32, 3, 5, 1), (1, 1, 1, 1)),
)
CELL = 8  # The network gives one score for each square of this many pixels a side.
MEAN, DEVIATION = 128, 64


@cache
def _weights() -> dict[str, NDArray[np.float32]]:
    return {name: tensor.astype(np.float32) for name, tensor in load_file(WEIGHTS).items()}


def text_scores(pixels: Pixels) -> NDArray[np.float32]:
    """The probability of writing in each cell. The sides must be multiples of `CELL`."""
    features, weights = (pixels.astype(np.float32) - MEAN) / DEVIATION, _weights()
    for number, (_, height, width, stride) in enumerate(LAYERS):
        above, beside = (height - stride) // 2, (width - stride) // 2
        padded = np.pad(features, ((above, above), (beside, beside), (0, 0)))
        windows = sliding_window_view(padded, (height, width, padded.shape[2]))
        # A few rows at a time stay in the processor's cache.
        strips = np.array_split(windows[::stride, ::stride, 0], 1 + len(features) // 16)
        kernel = weights[f"{number}.weight"]
        features = np.concatenate([np.tensordot(strip, kernel, 3) for strip in strips])
        features += weights[f"{number}.bias"]
        if number < len(LAYERS) - 1:
            np.maximum(features, 0, out=features)
    return 1 / (1 + np.exp(-features[..., 0].clip(-30, 30)))
