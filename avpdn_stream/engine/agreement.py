"""Whether an engine gives what the eager reference gives."""

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.engine.base import Engine
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.model.weights import Weights
from avpdn_stream.video.synthetic import sample_pictures

# Half precision moves a score by about 0.01; a wrong kernel or a stale graph moves it by tenths.
TOLERANCE = 0.05
BF16_TOLERANCE = 0.1  # it has three bits fewer than fp16
COMPARED = 3  # of each picture's best queries: the choice of weaker ones hangs on near ties


def run_in_batches(engine: Engine, pictures: list[Pixels]) -> NDArray[np.float32]:
    starts = range(0, len(pictures), engine.batch_size)
    return np.concatenate(
        [engine(pictures[start : start + engine.batch_size]).detections for start in starts]
    )


def distance(output: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """How far the best queries of either are from their nearest in the other."""
    if not np.isfinite(output).all():
        return float("inf")
    gaps, weights = [], []
    for first, second in (
        *zip(output, reference, strict=True),
        *zip(reference, output, strict=True),
    ):
        scores = first[:, 4:].max(1)
        best = np.argsort(-scores)[:COMPARED]
        gaps.append(np.abs(first[best, None] - second).max(2).min(1))
        weights.append(scores[best])
    # A weak query that only one side selected changes no result, unless most of them differ.
    return float(max(np.max(np.multiply(gaps, weights)), np.median(gaps)))


def check_engine(engine: Engine, weights: Weights) -> None:
    pictures = sample_pictures(weights.info.architecture.input_size)
    reference = run_in_batches(EagerEngine.load(weights, "cpu"), pictures)
    # Each of these counts replays another graph.
    gap = max(distance(run_in_batches(engine, pictures[-n:]), reference[-n:]) for n in (1, 3, 5))
    if gap > (BF16_TOLERANCE if engine.precision == "bf16" else TOLERANCE):
        raise AvpdnError(f"it differs from the eager model by {gap:.2f}")
