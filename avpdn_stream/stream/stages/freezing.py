"""Notices a live feed that repeats one picture."""

import math

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.picture import on_host, resize
from avpdn_stream.core.records import Result

FROZEN_S = 2.0
# A starved encoder makes the blocks of a repeated picture pulse, by less than these levels.
FROZEN_MEAN, FROZEN_PEAK = 1.2, 12


class FreezeWatch:
    """Looks at the picture area only, since a clock beside it runs on when the picture stops."""

    def __init__(self) -> None:
        self._blocks: NDArray[np.int16] | None = None
        self._since = math.inf

    def __call__(self, result: Result) -> Result:
        assert result.model_input is not None and result.arrived is not None
        side = len(result.model_input) // 8
        blocks = resize(on_host(result.model_input), side, side).astype(np.int16)
        change = None if self._blocks is None else np.abs(blocks - self._blocks)
        if change is None or change.mean() > FROZEN_MEAN or change.max() > FROZEN_PEAK:
            self._blocks, self._since = blocks, result.arrived
        result.frozen = result.arrived - self._since >= FROZEN_S
        return result

    def flush(self) -> None:
        self._blocks = None
