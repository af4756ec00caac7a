"""What was found in one picture."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from avpdn_stream.errors import AvpdnError
from avpdn_stream.video.geometry import Rect, pairwise_overlap

DUPLICATE_OVERLAP = 0.6  # IoU above which two queries have found the same thing


@dataclass(frozen=True, slots=True)
class Box:
    xyxy: tuple[float, float, float, float]  # in pixels of the whole upright frame
    score: float
    label: str
    track_id: int | None = None  # None for stills, and for a box too weak to follow
    confirmed: bool = False


def read_boxes(
    output: NDArray[np.float32], area: Rect, classes: Sequence[str], threshold: float
) -> list[Box]:
    """One picture's model output, [queries, 4 + classes], as boxes with the best first."""
    if not np.isfinite(output).all():
        raise AvpdnError("the model gave NaN or infinity, so its results cannot be trusted")
    # Rounded first, so that filtering written scores gives the same boxes as a higher threshold.
    scores = output[:, 4:].max(1).astype(np.float64).round(4)
    passing = np.flatnonzero(scores >= threshold)
    if not passing.size:
        return []
    order = passing[np.argsort(-scores[passing], kind="stable")]
    xyxy = area.place(output[order, :4].clip(0, 1)).round(1)
    duplicate = np.triu(pairwise_overlap(xyxy, xyxy) > DUPLICATE_OVERLAP, 1).any(0)
    kept = ~duplicate & (xyxy[:, 2:] > xyxy[:, :2]).all(1)
    return [
        Box(tuple(corners), float(scores[query]), classes[int(output[query, 4:].argmax())])
        for corners, query in zip(xyxy[kept].tolist(), order[kept], strict=True)
    ]
