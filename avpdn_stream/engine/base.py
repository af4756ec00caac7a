"""What every engine offers."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.picture import AnyPixels


class Outputs(NamedTuple):
    """What the model gives for a batch. The ONNX export's outputs have the same names."""

    detections: NDArray[np.float32]  # [pictures, queries, xyxy as fractions + a score per class]
    scene: NDArray[np.float32] | None = None  # [pictures, SCENES], if the weights have the head


class Engine(Protocol):
    name: str
    precision: str
    device: str
    batch_size: int  # A call takes at most this many pictures.
    lanes: int  # This many calls are worth making at once, from different threads.

    def __call__(self, pictures: Sequence[AnyPixels]) -> Outputs:
        """Each picture is uint8 [size, size, 3]."""
