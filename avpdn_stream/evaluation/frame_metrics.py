"""AP, precision and recall over frames, and bootstrap intervals for any metric.

The bootstrap resamples whole sequences, because the frames of one sequence are much alike.
"""

import io
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval
from scipy.sparse import csr_array

from avpdn_stream.evaluation.matching import Matches, Numbers, one_size_for_all

DRAWS = 1000
BLOCK = 50  # This many draws are in memory at once.
MIN_GROUPS = 2

# It takes how often each group is drawn, [draws, groups], and gives each metric in each draw.
Measures = Callable[[Numbers], dict[str, Numbers]]
RECALLS = np.linspace(0, 1, 101)  # COCO reads the precision at these recalls.
LEVELS = 1000  # The bootstrap rounds scores to this many levels.


def ratio(part: Numbers, whole: Numbers) -> Numbers:
    """Divides, and gives NaN where the divisor is zero."""
    return part / np.where(whole > 0, whole, np.nan)


def point_estimates(measures: Measures, groups: int) -> dict[str, float]:
    return {name: float(value[0]) for name, value in measures(np.ones((1, groups))).items()}


def resample(measures: Measures, groups: int) -> dict[str, Numbers]:
    """The draws are the same for any model on the same data, so differences are paired."""
    if groups < MIN_GROUPS:
        return {}
    generator, evenly = np.random.default_rng(0), np.full(groups, 1 / groups)
    blocks = [
        measures(generator.multinomial(groups, evenly, BLOCK).astype(float))
        for _ in range(DRAWS // BLOCK)
    ]
    return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def interval(draws: Numbers | None) -> tuple[float, float] | None:
    """Returns the 95% percentile interval."""
    if draws is None or np.isnan(draws).all():
        return None
    low, high = np.nanpercentile(draws, (2.5, 97.5))
    return float(low), float(high)


class FrameMetrics:
    def __init__(self, matches: Matches) -> None:
        self.matches, self.groups = matches, int(matches.group.max(initial=0)) + 1
        self._box_group = matches.group[matches.box_frame]
        self._label_group = matches.group[matches.label_frame]
        self._labelled = np.unique(matches.label_class)

    @cached_property
    def _precision(self) -> Numbers:
        """The shape is [OVERLAPS, RECALLS, classes with labels]."""
        matches, evaluation = self.matches, COCOeval(iouType="bbox")
        one_size_for_all(evaluation, len(matches.score))
        settings: Any = evaluation.params
        settings.iouThrs = settings.iouThrs[: len(matches.hit)]
        settings.imgIds, settings.catIds = [0], self._labelled.tolist()
        # The frames are already matched, so they are given as one image.
        joined: Any = [
            {
                "dtScores": matches.score[own := matches.box_class == number],
                "dtMatches": matches.hit[:, own],
                "dtIgnore": matches.ignored[:, own],
                "gtIgnore": np.zeros((matches.label_class == number).sum()),
            }
            for number in self._labelled
        ]
        evaluation.evalImgs, evaluation._paramsEval = joined, settings
        with redirect_stdout(io.StringIO()):
            evaluation.accumulate()
        return np.asarray(evaluation.eval["precision"])[..., 0, 0]

    @property
    def ap50(self) -> float:
        return float(self._precision[0].mean()) if self._labelled.size else np.nan

    @property
    def ap50_95(self) -> float:
        return float(self._precision.mean()) if self._labelled.size else np.nan

    @property
    def ap50_by_class(self) -> dict[str, float]:
        names = [self.matches.classes[number] for number in self._labelled]
        return {name: float(self._precision[0, :, n].mean()) for n, name in enumerate(names)}

    def at(self, threshold: float) -> dict[str, float]:
        return point_estimates(self.measures_at(threshold), self.groups)

    def measures_at(self, threshold: float) -> Measures:
        matches = self.matches
        shown, boxed = (
            (matches.score >= threshold) & ~matches.ignored[0],
            matches.best_score >= threshold,
        )
        has_polyp = np.bincount(matches.label_frame, minlength=len(matches.group)) > 0
        members = (
            self._box_group[shown & matches.hit[0]],
            self._box_group[shown],
            self._label_group,
            *(
                matches.group[kind & only]
                for kind in (matches.polyp_free, has_polyp)
                for only in (boxed, True)
            ),
            matches.group,
        )
        counts = np.stack([np.bincount(each, minlength=self.groups) for each in members], 1)

        def measures(drawn: Numbers) -> dict[str, Numbers]:
            hits, boxes, labels, free_boxed, free, polyp_boxed, with_polyp, frames = (
                drawn @ counts
            ).T
            labelled = np.where(labels > 0, 1, np.nan)
            return {
                "precision": ratio(hits, boxes) * labelled,
                "recall": ratio(hits, labels),
                "f1": ratio(2 * hits, boxes + labels) * labelled,
                "polyp_free_with_box": ratio(free_boxed, free),
                "polyp_frames_with_box": ratio(polyp_boxed, with_polyp),
                "false_boxes_per_frame": ratio(boxes - hits, frames),
            }

        return measures

    def ap_measures(self) -> Measures:
        """Computes the same AP for many draws at once, which would take pycocotools hours."""
        matches = self.matches
        level = LEVELS - (matches.score.clip(0, 1) * LEVELS).astype(int)

        def tally(chosen: Numbers) -> Any:
            places = (self._box_group[chosen], level[chosen])
            return csr_array((np.ones(len(places[0])), places), (self.groups, LEVELS + 1))

        classes = [
            (
                np.bincount(self._label_group[matches.label_class == n], minlength=self.groups),
                [tally(hit & (matches.box_class == n)) for hit in matches.hit],
                [tally(~ignored & (matches.box_class == n)) for ignored in matches.ignored],
            )
            for n in self._labelled
        ]

        def measures(drawn: Numbers) -> dict[str, Numbers]:
            total, present = np.zeros((len(matches.hit), len(drawn))), np.zeros(len(drawn))
            for labels, hits, boxes in classes:
                present += (counts := drawn @ labels) > 0
                total += [
                    _ap(drawn @ h, drawn @ b, counts) for h, b in zip(hits, boxes, strict=True)
                ]
            return {"ap50": ratio(total[0], present), "ap50_95": ratio(total.mean(0), present)}

        return measures


def _ap(hits: Numbers, boxes: Numbers, labels: Numbers) -> Numbers:
    """Computes each draw's AP from its counts at each level of score, best first."""
    found = hits.cumsum(1)
    precision = found / np.maximum(boxes.cumsum(1), 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    reached = np.searchsorted(RECALLS, found / np.maximum(labels, 1)[:, None], "right")
    return (np.diff(reached, prepend=0) * envelope).sum(1) / len(RECALLS)
