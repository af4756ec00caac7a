"""Scores one split of a data set."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from tqdm import tqdm

from avpdn_stream.core.errors import AvpdnError, several
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.checking import read_labels
from avpdn_stream.datasets.clip import Clip, DataSet, Example, count_frames, digest
from avpdn_stream.datasets.labels import Label, Size
from avpdn_stream.datasets.sequences import as_videos
from avpdn_stream.datasets.splits import select
from avpdn_stream.evaluation.bootstrap import as_it_is, resample
from avpdn_stream.evaluation.classes import Classes
from avpdn_stream.evaluation.event_metrics import EventMetrics
from avpdn_stream.evaluation.frame_metrics import FrameMetrics
from avpdn_stream.evaluation.matching import Matcher, Numbers
from avpdn_stream.evaluation.origin import AP_FLOOR, Origin
from avpdn_stream.evaluation.worst import Worst

log = logging.getLogger(__name__)


@dataclass
class Evaluation:
    path: Path
    layout: str
    split: str
    frames: FrameMetrics
    events: EventMetrics | None
    worst: Worst
    notes: list[str]
    values: dict[str, float] = field(default_factory=dict)  # NaN where one does not apply
    draws: dict[str, Numbers] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.path.resolve().name + f" {self.split}" * (self.split != "all")


class Truth:
    """A split's labels, read and checked before any time goes into detecting."""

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
    events = EventMetrics(settings, origin.floor, tracked=origin.tracked)
    waiting = {clip: set(files) for clip, files in truth.readable.items()}
    total = sum(map(len, waiting.values()))
    sizes: dict[Clip, Size] = {}
    pairs = origin.results(truth.clips, truth.others)
    for example, result in tqdm(pairs, total=total, leave=False, disable=None, unit=" frames"):
        clip, file = example
        if file not in truth.readable[clip]:
            continue
        if file not in waiting[clip]:
            raise AvpdnError(f"the results have two records for {example}")
        waiting[clip].remove(file)
        _check_size(example, result, sizes)
        labels = classes.labels(truth.of(example))
        matcher.add(clip.group, labels, classes.boxes(result.boxes))
        errors.add(example, labels, result)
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
        first = next(
            e
            for clip, files in waiting.items()
            if files
            for e in clip.examples()
            if e.file in files
        )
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
        data.root, data.layout, truth.split, frames, events if events.clips else None, errors, notes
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
        values |= as_it_is(measures, groups)
        draws |= resample(measures, groups)
    values["frames_per_s"] = origin.frames / origin.seconds if origin.seconds else math.nan
    if frames.groups < 2:
        evaluation.notes.append("one sequence gives no intervals")
