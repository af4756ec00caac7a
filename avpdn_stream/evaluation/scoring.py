"""Scores one split of a data set."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from tqdm import tqdm

from avpdn_stream.core.errors import AvpdnError, several
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.checking import read_labels
from avpdn_stream.datasets.clip import Clip, DataSet, Example, count_frames, digest
from avpdn_stream.datasets.labels import Label, Size
from avpdn_stream.datasets.sequences import as_videos
from avpdn_stream.datasets.splits import select
from avpdn_stream.evaluation.event_metrics import EventMetrics
from avpdn_stream.evaluation.frame_metrics import FrameMetrics, point_estimates, resample
from avpdn_stream.evaluation.matching import SIZES, Classes, Matcher, Numbers
from avpdn_stream.evaluation.origin import AP_FLOOR, Origin
from avpdn_stream.evaluation.worst import Worst

FALSE_FRAMES = 0.03  # Recall is also given where this share of polyp-free frames gets a box.


@dataclass
class Evaluation:
    path: Path
    layout: str
    split: str
    frames: FrameMetrics
    events: EventMetrics | None
    worst: Worst
    notes: list[str]
    scenes: Counter[str]
    values: dict[str, float] = field(default_factory=dict)  # NaN means that one does not apply.
    draws: dict[str, Numbers] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.resolve().name + f" {self.split}" * (self.split != "all")


class Truth:
    """The ground truth of one split, read and checked before any time is spent on detection."""

    def __init__(
        self,
        data: DataSet,
        split: str | None,
        *,
        fps: float | None = None,
        skip_broken: bool = False,
    ) -> None:
        self.data, self.skip_broken = data, skip_broken
        self.split, self.clips = select(data, *([split] if split else ["val", "test", "all"]))
        self.digest, chosen = digest(self.clips), set(self.clips)
        self.others = [clip for clip in data.clips if clip not in chosen]
        self.clips = as_videos(self.clips, fps) if fps else self.clips
        self._labels: dict[Clip, dict[str, list[Label]]] = defaultdict(dict)
        self.readable: dict[Clip, set[str]] = {clip: set() for clip in self.clips}
        examples = (example for clip in self.clips for example in clip.examples())
        for (clip, file), labels in read_labels(
            examples, count_frames(self.clips), skip_broken=skip_broken
        ):
            self.readable[clip].add(file)
            if labels:
                self._labels[clip][file] = [label._replace(outline=None) for label in labels]

    def all_labels(self) -> Iterator[Label]:
        frames = (labels for clip in self._labels.values() for labels in clip.values())
        return (label for labels in frames for label in labels)

    def of(self, example: Example) -> list[Label]:
        return self._labels.get(example.clip, {}).get(example.file, [])


def evaluate(
    truth: Truth, origin: Origin, *, any_class: bool = False, worst: int = 0
) -> Evaluation:
    settings, data = origin.settings, truth.data
    assert settings.threshold is not None
    classes = Classes(
        origin.classes, {label.name for label in truth.all_labels()}, any_class=any_class
    )
    matcher, errors = Matcher(classes.names), Worst(worst, settings.threshold)
    events = EventMetrics(origin)
    waiting = {clip: set(files) for clip, files in truth.readable.items()}
    total = sum(map(len, waiting.values()))
    sizes: dict[Clip, Size] = {}
    scenes: Counter[str] = Counter()
    pairs = origin.results(truth.clips, truth.others)
    for example, result in tqdm(pairs, total=total, leave=False, disable=None, unit=" frames"):
        clip, file = example
        if file not in truth.readable[clip]:
            if clip.timed:
                events.add(clip, None, result)
            continue
        if file not in waiting[clip]:
            raise AvpdnError(f"the results have two records for {example}")
        waiting[clip].remove(file)
        _check_size(example, result, sizes)
        labels = classes.labels(truth.of(example))
        matcher.add(clip.group, labels, boxes := classes.boxes(result.boxes), result.roi.size)
        scenes.update(filter(None, [result.scene]))
        errors.add(example, labels, boxes, result)
        if clip.timed:
            events.add(clip, labels, result)

    notes = list(filter(None, [classes.note, _note_on_training(truth, origin.trained_on)]))
    if ignored := sum(label.ignored for label in truth.all_labels()):
        notes.append(f"neither hit nor missed: {several(ignored, 'crowd or difficult label')}")
    if events.clips and events.lacks_weak_boxes:
        notes.append(f"tracks are made without boxes below {origin.floor:g}, which a run would see")
    if broken := count_frames(truth.clips) - total:
        notes.append(f"{broken} frames with broken labels or images are left out")
    if missing := sum(map(len, waiting.values())):
        first = next(e for c in waiting for e in c.examples() if e.file in waiting[c])
        if missing == total or not (origin.partial or truth.skip_broken):
            raise AvpdnError(
                f"{missing} of {total} labelled frames have no result, such as {first}; "
                "a source, feed or results file must be named after its sequence"
            )
        notes.append(f"{missing} labelled frames have no result, and are left out")
    if not total:
        raise AvpdnError(f"{data.root}: has no frame left to score")
    frames = FrameMetrics(matcher.finish())
    evaluation = Evaluation(
        data.root,
        data.layout,
        truth.split,
        frames,
        events if events.clips else None,
        errors,
        notes,
        scenes,
    )
    _measure(evaluation, origin)
    return evaluation


def _note_on_training(truth: Truth, trained_on: tuple[str, ...]) -> str | None:
    frames = truth.data.mark.removesuffix(truth.data.cut)
    cuts = {mark.removeprefix(frames) for mark in trained_on if mark.startswith(frames)}
    if truth.digest in trained_on or (cuts and truth.split == "all"):
        return "THESE WEIGHTS WERE TRAINED ON THESE FRAMES, so the figures are too good"
    if others := cuts - {truth.data.cut}:
        cut = f"with --resplit {max(others)}" if max(others) else "without --resplit"
        return f"THESE WEIGHTS MAY HAVE BEEN TRAINED ON THESE FRAMES: they used the cut {cut}"
    return None


def _check_size(example: Example, result: Result, sizes: dict[Clip, Size]) -> None:
    """Results from a scaled copy would have every box in the wrong place."""
    size = (result.width, result.height)
    if sizes.get(example.clip) != size and (wanted := example.size()) != size:
        raise AvpdnError(
            f"{example}: is {wanted[0]}x{wanted[1]}, and its result {size[0]}x{size[1]}"
        )
    sizes[example.clip] = size


def _measure(evaluation: Evaluation, origin: Origin) -> None:
    frames, events, threshold = evaluation.frames, evaluation.events, origin.settings.threshold
    assert threshold is not None
    values, draws = evaluation.values, evaluation.draws
    if origin.floor > AP_FLOOR:
        values |= {"ap50": math.nan, "ap50_95": math.nan}
        evaluation.notes.append(
            f"AP is withheld: the results have no box below {origin.floor:g}, "
            f"and it needs them down to {AP_FLOOR:g}"
        )
    else:
        values |= {"ap50": frames.ap50, "ap50_95": frames.ap50_95}
        draws |= resample(frames.ap_measures(), frames.groups)
    wanted = [(frames.measures_at(threshold), frames.groups)]
    if events:
        wanted.append((events.measures_at(events.threshold), events.groups))
    for measures, groups in wanted:
        values |= point_estimates(measures, groups)
        draws |= resample(measures, groups)
    for number, size in enumerate(SIZES):
        sized = FrameMetrics(frames.matches.of_size(number))
        values[f"ap50_{size}"] = math.nan if origin.floor > AP_FLOOR else sized.ap50
        if not math.isnan(values[f"ap50_{size}"]) and draws:
            draws[f"ap50_{size}"] = resample(sized.ap_measures(), sized.groups)["ap50"]
        _add_recall(evaluation, f"recall_{size}", sized, threshold)
    values["frames_per_s"] = origin.frames / origin.seconds if origin.seconds else math.nan
    if frames.groups < 2:
        evaluation.notes.append("one sequence gives no intervals")


def _add_recall(evaluation: Evaluation, name: str, frames: FrameMetrics, threshold: float) -> None:
    evaluation.values[name] = frames.at(threshold)["recall"]
    if draws := resample(frames.measures_at(threshold), frames.groups):
        evaluation.draws[name] = draws["recall"]


def add_recall_at_false_frames(evaluations: Sequence[Evaluation], origin: Origin) -> None:
    """The polyp-free frames of all data sets choose one threshold, since most sets have none."""
    matches = [each.frames.matches for each in evaluations]
    scores = np.sort(np.concatenate([each.best_score[each.polyp_free] for each in matches]))
    if not (allowed := int(FALSE_FRAMES * len(scores))):
        return
    threshold = (math.floor(round(scores[-allowed - 1] * 1e4, 2)) + 1) / 1e4
    if threshold < origin.floor > AP_FLOOR:  # The boxes that would count were not written.
        return
    for each in evaluations:
        _add_recall(each, "recall_at_3_percent", each.frames, max(threshold, origin.floor))
        each.values["threshold_at_3_percent"] = max(threshold, origin.floor)
