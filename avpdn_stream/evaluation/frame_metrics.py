"""The paper's measures, and how many frames get a box. AP is pycocotools'."""

import io
from contextlib import redirect_stdout
from functools import cached_property
from typing import Any

import numpy as np
from pycocotools.cocoeval import COCOeval
from scipy.sparse import csr_array

from avpdn_stream.evaluation.bootstrap import Measures, as_it_is, ratio
from avpdn_stream.evaluation.matching import OVERLAPS, Matches, Numbers, one_size_for_all

RECALLS = np.linspace(0, 1, 101)  # at which COCO reads the precision
LEVELS = 1000  # of score, in a bootstrap draw


class FrameMetrics:
    def __init__(self, matches: Matches) -> None:
        self.matches, self.groups = matches, int(matches.group.max(initial=0)) + 1
        self._box_group = matches.group[matches.box_frame]
        self._label_group = matches.group[matches.label_frame]
        self._labelled = np.unique(matches.label_class)

    @cached_property
    def _precision(self) -> Numbers:
        """[OVERLAPS, RECALLS, classes with labels]"""
        matches, evaluation = self.matches, COCOeval(iouType="bbox")
        one_size_for_all(evaluation, len(matches.score))
        settings: Any = evaluation.params
        settings.imgIds, settings.catIds = [0], self._labelled.tolist()
        # All frames as one: they are already paired, and this is what it would join them into.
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
        return as_it_is(self.measures_at(threshold), self.groups)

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
        """The same AP for many draws at once, which pycocotools would take hours over."""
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
            total, present = np.zeros((OVERLAPS, len(drawn))), np.zeros(len(drawn))
            for labels, hits, boxes in classes:
                present += (counts := drawn @ labels) > 0
                total += [
                    _ap(drawn @ h, drawn @ b, counts) for h, b in zip(hits, boxes, strict=True)
                ]
            return {"ap50": ratio(total[0], present), "ap50_95": ratio(total.mean(0), present)}

        return measures


def _ap(hits: Numbers, boxes: Numbers, labels: Numbers) -> Numbers:
    """For each draw, from its counts at each level of score, best first."""
    found = hits.cumsum(1)
    precision = found / np.maximum(boxes.cumsum(1), 1)
    envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
    reached = np.searchsorted(RECALLS, found / np.maximum(labels, 1)[:, None], "right")
    return (np.diff(reached, prepend=0) * envelope).sum(1) / len(RECALLS)
