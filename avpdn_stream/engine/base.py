"""What every engine offers."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.video.picture import AnyPixels

Output = NDArray[np.float32]  # [pictures, queries, 4 + classes], as model.step.Step gives it


class Engine(Protocol):
    name: str
    precision: str
    device: str
    batch_size: int  # the most pictures in one call
    lanes: int  # calls that are worth making at once, from different threads

    def __call__(self, pictures: Sequence[AnyPixels]) -> Output:
        """Each picture is uint8 [size, size, 3]."""
