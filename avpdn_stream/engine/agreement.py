"""Checks that an engine gives what the eager reference gives, on generated pictures.

Rounding scatters single queries, INT8 most of all, but it moves no box steadily one way. A fault
does. So the tight limits here are on medians, and only a wide one is on the worst query.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.core.boxes import Pixels
from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.engine.base import Engine, Outputs
from avpdn_stream.engine.eager import EagerEngine
from avpdn_stream.model.weights import Weights
from avpdn_stream.video.synthetic import sample_pictures

# The comments give the most that four sets of good weights reached in INT8.
TOLERANCE = 0.05  # This is for the median difference in a corner or a score: 0.02.
WORST = {"fp32": 0.05, "fp16": 0.05, "bf16": 0.1, "int8": 0.2}  # One query, by its score: 0.11.
SHIFT = 0.015  # This is for a corner's median offset, as a fraction of the picture: 0.001.
SWAPPED = 1.2  # This is for the distance from the reference over that from its BGR form: 0.5.
COMPARED = 3  # Only this many of a picture's best queries count, as weaker ones hang on near ties.

type Floats = NDArray[np.float32]


def run_in_batches(engine: Engine, pictures: Sequence[Pixels], size: int | None = None) -> Outputs:
    size = size or engine.batch_size
    parts = [engine(pictures[start : start + size]) for start in range(0, len(pictures), size)]
    scenes = [part.scene for part in parts if part.scene is not None]
    detections = np.concatenate([part.detections for part in parts])
    return Outputs(detections, np.concatenate(scenes) if scenes else None)


def _offsets(first: Floats, second: Floats, count: int | None) -> tuple[Floats, Floats]:
    """Returns how far the first's best queries are from the second's nearest, and their scores."""
    order = np.argsort(-first[..., 4:].max(2))[:, :count]
    best = np.take_along_axis(first, order[..., None], 1)
    offsets = second[:, None] - best[:, :, None]  # [pictures, best, queries, 4 + classes]
    nearest = np.abs(offsets).max(3).argmin(2)[..., None, None]
    return np.take_along_axis(offsets, nearest, 2)[:, :, 0], best[..., 4:].max(2)


def distance(found: Floats, wanted: Floats, weight: float = 1.0) -> float:
    """Measures how far the best queries of either are from their nearest in the other."""
    both = _offsets(wanted, found, COMPARED), _offsets(found, wanted, COMPARED)
    offsets, scores = map(np.concatenate, zip(*both, strict=True))
    gaps = np.abs(offsets).max(2)
    # A weak query that only one side selected changes no result, unless most of them differ.
    return float(np.maximum(weight * (gaps * scores).max(), np.median(gaps)))


def compare_boxes(found: Floats, wanted: Floats, precision: str) -> None:
    if not np.isfinite(found).all():
        raise AvpdnError("it gives NaN or infinity")
    offsets, _ = _offsets(wanted, found, COMPARED)
    if (shift := np.abs(np.median(offsets[..., :4], (0, 1))).max()) > SHIFT:
        raise AvpdnError(f"it differs from the eager model: boxes are shifted by {shift:.0%}")
    if (gap := distance(found, wanted, TOLERANCE / WORST[precision])) > TOLERANCE:
        raise AvpdnError(f"it differs from the eager model by {gap:.2f}")


def compare_scenes(found: Floats | None, wanted: Floats | None, precision: str) -> None:
    if found is None or wanted is None:
        agrees = found is wanted
    else:
        agrees = bool(np.abs(found - wanted).max() <= 2 * WORST[precision])
    if not agrees:
        raise AvpdnError("it differs from the eager model in its scene output")


def check_engine(engine: Engine, weights: Weights) -> None:
    side, eager = weights.info.architecture.input_size, EagerEngine.load(weights, "cpu")
    tissue = sample_pictures(side)
    pictures = [*tissue, np.zeros_like(tissue[0])]  # The black one is of another scene.
    wanted = run_in_batches(eager, pictures)
    swapped = run_in_batches(eager, [picture[..., ::-1] for picture in tissue]).detections
    for size in (n for n in (1, 3, 6, 18, 36) if n <= engine.batch_size):  # Each has its own graph.
        order = np.arange(max(size, len(pictures))) % len(pictures)
        found = run_in_batches(engine, [pictures[index] for index in order], size)
        compare_scenes(
            found.scene, None if wanted.scene is None else wanted.scene[order], engine.precision
        )
        boxes, order = found.detections[order < len(tissue)], order[order < len(tissue)]
        # Colour hardly moves a confident box, so this looks at every query.
        right, wrong = (
            np.abs(_offsets(reference[order], boxes, None)[0]).max(2).mean()
            for reference in (wanted.detections, swapped)
        )
        if right > SWAPPED * wrong:
            raise AvpdnError("it differs from the eager model as if red and blue were swapped")
        compare_boxes(boxes, wanted.detections[order], engine.precision)
