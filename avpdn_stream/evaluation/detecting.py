"""Runs a model on a data set's frames, through the same pipeline as `run`."""

import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from itertools import islice

from avpdn_stream.core.records import Result
from avpdn_stream.datasets.clip import Clip, Example
from avpdn_stream.detector import Detector
from avpdn_stream.evaluation.origin import AP_FLOOR, Origin
from avpdn_stream.pipeline import Pipeline
from avpdn_stream.settings import Settings
from avpdn_stream.video.sources.image_folder import ImageFolder

TIMED_TOGETHER = 2000  # Scoring waits for this many frames, to stay out of the frames/s.


class Detecting(Origin):
    def __init__(self, settings: Settings) -> None:
        self.detector = detector = Detector(settings)
        engine, weights = detector.engine, detector.weights
        super().__init__(detector.with_thresholds(settings), detector.classes, AP_FLOOR)
        self.keeps_weak_boxes = settings.threshold is None
        self.trained_on = weights.info.trained_on
        self.about = {
            "weights": {"name": weights.path.name, "sha256": weights.sha256},
            "engine": engine.name,
            "precision": engine.precision,
            "device": engine.device,
        }

    def results(self, clips: list[Clip], others: list[Clip]) -> Iterator[tuple[Example, Result]]:
        self.frames, self.seconds = 0, 0.0
        stills = [example for clip in clips if not clip.timed for example in clip.examples()]
        runs = [stills, *(clip.as_played() for clip in clips if clip.timed)]
        return (pair for examples in runs if examples for pair in self._run(examples))

    def _run(self, examples: list[Example]) -> Iterator[tuple[Example, Result]]:
        clip, began = examples[0].clip, time.monotonic()
        source = (
            clip.path
            if clip.video_size
            else ImageFolder(clip.path, clip.fps, [e.clip.path / e.file for e in examples])
        )
        settings = replace(self.settings, threshold=self.floor, fps=None)
        with closing(iter(Pipeline(source, settings=settings, detector=self.detector))) as results:
            while some := list(islice(results, TIMED_TOGETHER)):
                self.frames += len(some)
                self.seconds += time.monotonic() - began
                yield from ((examples[result.frame], result) for result in some)
                began = time.monotonic()
