"""Where the results to be scored come from. `detecting.py` adds the origin that runs a model."""

import logging
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.installation import DEFAULT_WEIGHTS
from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Clip, Example
from avpdn_stream.model.weights import Weights
from avpdn_stream.results.stored import StoredResults
from avpdn_stream.settings import Settings

AP_FLOOR = 0.01  # If boxes are cut off above this score, AP comes out too low.
_TRACKING = ("alert_threshold", "confirm_s", "hold_s")

log = logging.getLogger(__name__)


class Origin(ABC):
    partial = False  # Frames were skipped on purpose.
    tracked = False  # The boxes already have tracks that were made with `settings`.
    keeps_weak_boxes = True  # As in a run, this holds unless a threshold is given.
    trained_on: tuple[str, ...] = ()  # The marks of the data sets that the weights were trained on.

    def __init__(self, settings: Settings, classes: tuple[str, ...], floor: float) -> None:
        self.settings, self.classes = settings, classes
        self.floor = floor  # No box has a lower score.
        self.frames, self.seconds = 0, 0.0  # These give the frames/s.
        self.about: dict[str, Any] = {}

    @abstractmethod
    def results(self, clips: list[Clip], others: list[Clip]) -> Iterator[tuple[Example, Result]]:
        """Yields each clip's results in order. `others` are the clips that are not being scored."""


class Stored(Origin):
    """Reads the results that `run` or `batch` wrote."""

    def __init__(self, paths: Sequence[Path], flags: dict[str, Any], floor: float | None) -> None:
        """`floor` is the threshold that they were written at, where no run file tells."""
        self.files = [StoredResults(file) for path in paths for file in _results_in(path)]
        runs = [file.run for file in self.files if file.run]
        classes = {name: None for run in runs for name in run.weights.classes}
        floors = [run.settings.threshold for run in runs]
        for file in (each for each in self.files if not each.run):
            lowest = 1.0
            for box in (box for result in file for box in result.boxes):
                classes[box.label], lowest = None, min(lowest, box.score)
            floors.append(lowest if floor is None else floor)
        ran = runs[0].settings if runs else Settings
        tracking = {key: flags.get(key, getattr(ran, key)) for key in _TRACKING}
        tracking["alert_threshold"] = (
            tracking["alert_threshold"] or Weights.open(DEFAULT_WEIGHTS).info.threshold
        )
        threshold = flags.get(
            "threshold", max(*floors, tracking["alert_threshold"]) if runs else None
        )
        if threshold is None:
            threshold = tracking["alert_threshold"] if min(floors) <= AP_FLOOR else min(floors)
        if (runs or floor is not None) and threshold < max(floors):
            raise UsageError(
                f"--threshold is below {max(floors):g}, at which the results were written"
            )
        super().__init__(
            Settings(**flags | tracking | dict[str, Any](threshold=threshold)),
            tuple(classes),
            max(floors),
        )
        self.keeps_weak_boxes = "threshold" not in flags
        timed = all(first.time_s is not None for file in self.files for first in islice(file, 1))
        self.tracked = (
            timed
            and len(runs) == len(self.files)
            and all(
                getattr(run.settings, key) == value
                for run in runs
                for key, value in tracking.items()
            )
        )
        self.partial = any(
            run.settings.every > 1 or run.settings.start or run.settings.end for run in runs
        )
        self.about = {"results": [str(file.path) for file in self.files]}
        if runs:
            self.about |= runs[0].model_dump(include={"weights", "engine", "precision", "device"})
        for run in runs:
            if not (run.started and run.ended):
                continue
            started, ended = map(datetime.fromisoformat, (run.started, run.ended))
            self.frames += run.frames.processed
            self.seconds += (ended - started).total_seconds()

    def results(self, clips: list[Clip], others: list[Clip]) -> Iterator[tuple[Example, Result]]:
        scopes, unlabelled = _Scopes(clips, others, alone=len(self.files) == 1), 0
        for file in self.files:
            frames_of: dict[str, dict[str, list[Example]]] = {}
            for result in file:
                if result.feed not in frames_of:
                    frames_of[result.feed] = scopes.frames_for(file, result)
                fitting = frames_of[result.feed].get(result.file or str(result.frame), [])
                if len(fitting) > 1:
                    raise AvpdnError(
                        f"{file.path}: frame {result.file or result.frame} could be {fitting[0]} "
                        f"or {fitting[1]}; name each feed or results file after its sequence"
                    )
                if not fitting:
                    unlabelled += 1
                elif (
                    (clip := fitting[0].clip).fps
                    and result.file
                    and (self.settings.fps or result.time_s is None)
                ):
                    yield fitting[0], replace(result, time_s=result.frame / clip.fps)
                else:
                    yield fitting[0], result
        if unlabelled:
            log.info("%d records are of frames outside this split, and are not scored", unlabelled)


def _results_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if found := sorted(set(path.rglob("*.jsonl")) - set(path.rglob("*.events.jsonl"))):
        return found
    raise AvpdnError(f"{path}: holds no .jsonl file")


class _Scopes:
    """Finds the clips that a feed's records belong to, by its source's path or else by names."""

    def __init__(self, clips: list[Clip], others: list[Clip], *, alone: bool) -> None:
        self.clips, self.alone = clips, alone
        real = {path: path.resolve() for path in {clip.path for clip in (*clips, *others)}}
        self.by_path: dict[Path, list[Clip]] = {path: [] for path in real.values()}
        self.by_name: dict[str, list[Clip]] = defaultdict(list)
        for position, clip in enumerate([*clips, *others]):
            scored, own = [clip] * (position < len(clips)), () if clip.lone else (clip.name,)
            self.by_path[real[clip.path]] += scored
            for name in {clip.path.name, clip.path.stem, *own}:
                self.by_name[name] += scored

    def frames_for(self, file: StoredResults, first: Result) -> dict[str, list[Example]]:
        entry = file.source_of(first.feed)
        source = Path((entry and entry.path) or "")
        names = (source.name, source.stem, file.path.stem, Path(file.path.stem).stem, first.feed)
        named = next((self.by_name[name] for name in names if name in self.by_name), None)
        if named is None:  # stills have names of their own, but any video's frames would fit
            named = [clip for clip in self.clips if self.alone and not (clip.timed and source.name)]
        frames = defaultdict(list)
        for clip in self.by_path.get(source.resolve() if source.name else source, named):
            for position, example in enumerate(clip.as_played()):
                if first.file or clip.timed:  # a video may have been made of a clip's images
                    frames[example.file if first.file else str(position)].append(example)
        return frames
