"""Measures what a video's viewer would notice: polyps found, how late, and false alerts.

The product's own tracker runs again for each alert threshold, which gives the FROC curve.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from avpdn_stream.core.boxes import Box, pairwise_iou
from avpdn_stream.core.records import Result
from avpdn_stream.core.sightings import Sightings
from avpdn_stream.datasets.clip import Clip
from avpdn_stream.datasets.labels import Corners, Label
from avpdn_stream.evaluation.frame_metrics import Measures, point_estimates, ratio
from avpdn_stream.evaluation.matching import Numbers
from avpdn_stream.evaluation.origin import Origin
from avpdn_stream.stream.stages.threshold import Threshold
from avpdn_stream.stream.stages.tracking import WEAK_SHARE, Tracker

ON_POLYP = 0.3  # An alert need only point at the polyp, so this IoU is enough.
CURVE = tuple(step / 50 for step in range(1, 50))


@dataclass
class Alerts:
    """The sightings of one clip at one alert threshold, and how they compare with the labels."""

    threshold: float
    stages: Sequence[Callable[[Result], Result]]  # Without any, the written tracks are taken.
    sightings: Sightings = field(default_factory=Sightings)
    judged: set[int | None] = field(default_factory=set)  # They were confirmed on a labelled frame.
    true: set[int | None] = field(default_factory=set)
    first_box_s: dict[str, float] = field(default_factory=dict)  # These two are for each polyp.
    first_alert_s: dict[str, float] = field(default_factory=dict)

    def add(self, result: Result, polyps_under: dict[Corners, list[str]] | None) -> None:
        """`polyps_under` is None for a frame without labels, which is tracked but not judged."""
        for stage in self.stages:
            result = stage(result)
        assert result.time_s is not None
        self.sightings.add(result)
        self.sightings.end(result.ended_tracks)
        if polyps_under is None:
            return
        for box in result.boxes:
            if box.confirmed:
                self.judged.add(box.track_id)
            for polyp in polyps_under.get(box.xyxy, ()):
                if box.confirmed:
                    self.true.add(box.track_id)
                    self.first_alert_s.setdefault(polyp, result.time_s)
                if box.score >= self.threshold:
                    self.first_box_s.setdefault(polyp, result.time_s)

    @property
    def false(self) -> int:
        return len(self.judged - self.true)


class ClipEvents:
    def __init__(self, alerts: dict[float, Alerts], hold_s: float) -> None:
        self.alerts = alerts
        self.appeared_s: dict[str, float] = {}
        self.first_s, self.last_s, self.frames = math.inf, 0.0, 0
        self._linker = Tracker(alert_threshold=1, confirm_s=math.inf, hold_s=hold_s)

    @property
    def seconds(self) -> float:
        return max(0, self.last_s - self.first_s) * self.frames / max(1, self.frames - 1)

    def add(self, labels: list[Label] | None, result: Result) -> None:
        under = None if labels is None else self._polyps_under(labels, result)
        untracked = [Box(box.xyxy, box.score, box.label) for box in result.boxes]
        for alerts in self.alerts.values():
            boxes = untracked if alerts.stages else result.boxes
            alerts.add(replace(result, boxes=boxes, ended_tracks=()), under)

    def _polyps_under(self, labels: list[Label], result: Result) -> dict[Corners, list[str]]:
        assert result.time_s is not None
        self.first_s, self.last_s = min(self.first_s, result.time_s), result.time_s
        self.frames += 1
        # Labels that do not say which polyp they show are linked as boxes would be.
        as_boxes = [Box(label.xyxy, 1.0, label.name) for label in labels]
        linked = self._linker(replace(result, boxes=as_boxes, scene=None)).boxes
        polyps = [
            label.lesion or f"#{box.track_id}" for label, box in zip(labels, linked, strict=True)
        ]
        for polyp, label in zip(polyps, labels, strict=True):
            if not label.ignored:
                self.appeared_s.setdefault(polyp, result.time_s)
        under = defaultdict(list)
        if labels and result.boxes:
            found, true = (
                np.array([each.xyxy for each in side]) for side in (result.boxes, labels)
            )
            for box, label in np.argwhere(pairwise_iou(found, true) >= ON_POLYP):
                under[result.boxes[box].xyxy].append(polyps[label])
        return under


class EventMetrics:
    def __init__(self, origin: Origin) -> None:
        """Boxes below the origin's floor are missing, so low thresholds cannot be replayed."""
        settings, floor, tracked = origin.settings, origin.floor, origin.tracked
        self._weak_s = settings.hold_s if origin.keeps_weak_boxes else None
        assert settings.alert_threshold is not None
        self.settings, self.threshold = settings, settings.alert_threshold
        self.curve = [each for each in CURVE if WEAK_SHARE * each >= floor]
        cut_off = WEAK_SHARE * self.threshold < floor
        self._as_written, self.lacks_weak_boxes = cut_off and tracked, cut_off and not tracked
        self.clips: dict[Clip, ClipEvents] = {}

    def add(self, clip: Clip, labels: list[Label] | None, result: Result) -> None:
        if clip not in self.clips:
            alerts = {
                each: Alerts(each, self._stages(each)) for each in (*self.curve, self.threshold)
            }
            self.clips[clip] = ClipEvents(alerts, self.settings.hold_s)
        self.clips[clip].add(labels, result)

    def _stages(self, alert: float) -> list[Callable[[Result], Result]]:
        """These are the stages that a run's boxes pass before they are gathered into sightings."""
        settings, chosen = self.settings, alert == self.threshold
        if self._as_written and chosen:
            return []
        assert settings.threshold is not None
        return [
            Tracker(alert_threshold=alert, confirm_s=settings.confirm_s, hold_s=settings.hold_s),
            Threshold(min(settings.threshold, alert) if chosen else alert, self._weak_s),
        ]

    @property
    def groups(self) -> int:
        return len({clip.group for clip in self.clips})

    def totals(self) -> dict[str, float]:
        polyps = sum(len(each.appeared_s) for each in self.clips.values())
        alerts = [each.alerts[self.threshold] for each in self.clips.values()]
        return {
            "polyps": polyps,
            "sightings": sum(each.sightings.alerts for each in alerts),
            "false_alerts": sum(each.false for each in alerts),
            "minutes": round(sum(c.seconds for c in self.clips.values()) / 60, 3),
        }

    def at(self, threshold: float) -> dict[str, float]:
        return point_estimates(self.measures_at(threshold), self.groups)

    def measures_at(self, threshold: float) -> Measures:
        number_of = {name: n for n, name in enumerate(dict.fromkeys(c.group for c in self.clips))}
        counts = np.zeros((self.groups, 4))
        boxed: list[tuple[float, int]] = []
        alerted: list[tuple[float, int]] = []
        for clip, events in self.clips.items():
            alerts, appeared_s = events.alerts[threshold], events.appeared_s
            group = number_of[clip.group]
            for delays, firsts in ((boxed, alerts.first_box_s), (alerted, alerts.first_alert_s)):
                delays += [
                    (max(0, firsts[p] - s), group) for p, s in appeared_s.items() if p in firsts
                ]
            found = len(appeared_s.keys() & alerts.first_alert_s)
            counts[group] += (found, len(appeared_s), alerts.false, events.seconds / 60)

        def measures(drawn: Numbers) -> dict[str, Numbers]:
            found, polyps, false, minutes = (drawn @ counts).T
            return {
                "polyps_found": ratio(found, polyps),
                "first_box_s": _median(boxed, drawn),
                "first_alert_s": _median(alerted, drawn),
                "false_alerts_per_minute": ratio(false, minutes),
            }

        return measures

    def threshold_for(self, per_minute: float) -> float | None:
        """The rate must also hold at all higher thresholds, since low ones merge alerts."""
        chosen = None
        for threshold in reversed(self.curve):
            if not self.at(threshold)["false_alerts_per_minute"] <= per_minute:
                break
            chosen = threshold
        return chosen


def _median(delays: Sequence[tuple[float, int]], drawn: Numbers) -> Numbers:
    seconds, groups = np.array([d for d, _ in delays]), [group for _, group in delays]
    samples = (seconds.repeat(counts[groups].astype(int)) for counts in drawn)
    return np.array([np.median(sample) if sample.size else np.nan for sample in samples])
