"""Detections against labelled boxes, frame by frame. Matching and AP are pycocotools'."""

import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from avpdn_stream.detections import Box

Frames = Sequence[Sequence[Box]]


@dataclass(frozen=True)
class Scores:
    ap50: float
    # One entry per detection, best first: what a threshold at its score would give.
    thresholds: NDArray[np.float64]
    precision: NDArray[np.float64]
    recall: NDArray[np.float64]

    def best_threshold(self, beta: float) -> float:
        """The threshold with the highest F-beta."""
        product, weighted = self.precision * self.recall, beta**2 * self.precision + self.recall
        return float(self.thresholds[np.argmax(product / np.maximum(weighted, 1e-9))])


def score(truth: Frames, found: Frames) -> Scores:
    """At IoU 0.5. Frames with no labelled box count: whatever is found on them is false."""
    labels = sorted({box.label for frame in (*truth, *found) for box in frame})
    with redirect_stdout(io.StringIO()):
        evaluation = COCOeval(_as_coco(truth, labels), _as_coco(found, labels), "bbox")
        settings = evaluation.params
        settings.iouThrs, settings.maxDets = np.array([0.5]), [100]
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
        evaluation.evaluate()
        evaluation.accumulate()
    curve: Any = evaluation.eval["precision"]
    frames: Any = [frame for frame in evaluation.evalImgs if frame]
    scores = np.concatenate([frame["dtScores"] for frame in frames])
    order = np.argsort(-scores, kind="stable")
    hits = np.concatenate([frame["dtMatches"][0] > 0 for frame in frames])[order].cumsum()
    return Scores(
        ap50=float(curve[curve >= 0].mean()),
        thresholds=scores[order],
        precision=hits / np.arange(1, len(hits) + 1),
        recall=hits / sum(map(len, truth)),
    )


def _as_coco(frames: Frames, labels: list[str]) -> COCO:
    annotations: list[dict[str, Any]] = []
    for image, boxes in enumerate(frames):
        for box in boxes:
            x1, y1, x2, y2 = box.xyxy
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": image,
                    "category_id": labels.index(box.label),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "area": (x2 - x1) * (y2 - y1),
                    "score": box.score,
                    "iscrowd": 0,
                }
            )
    dataset: Any = {
        "images": [{"id": image} for image in range(len(frames))],
        "categories": [{"id": category} for category in range(len(labels))],
        "annotations": annotations,
    }
    coco = COCO()
    coco.dataset = dataset
    coco.createIndex()
    return coco
