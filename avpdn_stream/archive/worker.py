"""One model and the recordings under way on it. It runs in a process that may crash."""

import hashlib
import logging
import os
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from filelock import FileLock, Timeout

from avpdn_stream.archive.provenance import ConflictError, finished_run, identify
from avpdn_stream.archive.recordings import Recording
from avpdn_stream.archive.summary import Row
from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import one_line
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.detector import Detector
from avpdn_stream.pipeline import Pipeline
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.paths import literal

JOBS_ON_A_GPU = 8


class Loaded(NamedTuple):
    description: str
    jobs: int  # recordings that keep this model fed


class Done(NamedTuple):
    row: Row
    skipped: bool = False


class Worker:
    """After `load`, its methods are called from several threads."""

    def __init__(self) -> None:
        self._running: dict[str, Pipeline] = {}
        self._stopping = False

    def load(self, settings: Settings) -> Loaded:
        logging.getLogger("avpdn_stream").addHandler(logging.NullHandler())  # rows say it all
        self.detector = detector = Detector(settings)
        self.settings = settings
        on_cpu = detector.engine.device == "cpu"
        return Loaded(detector.describe(), max(2, usable_cores() // 3) if on_cpu else JOBS_ON_A_GPU)

    def process(self, recording: Recording) -> Done:
        """Waits while another batch has this recording, and then finds it finished."""
        name = hashlib.sha256(os.fsencode(recording.name)).hexdigest()[:24]
        lock = FileLock(recording.out_dir / ".locks" / name)
        try:
            while not self._stopping:
                with suppress(Timeout), lock.acquire(timeout=0.5):
                    return self._process(recording)
        except ConflictError as error:
            return Done(Row(recording.name, "conflict", f"{error}; --overwrite replaces them"))
        except Exception as error:  # whatever one recording does, the others go on
            cause = one_line(str(error).removeprefix(f"{recording.source}: ") or error)
            return Done(Row(recording.name, "failed", cause))
        return Done(Row(recording.name, "pending"))

    def _process(self, recording: Recording) -> Done:
        try:
            resolved = self.detector.with_thresholds(self.settings)
            if run := finished_run(recording, self.detector.weights.sha256, resolved):
                return Done(Row.of_run(recording.name, run), skipped=True)
        except ConflictError:
            if not self.settings.overwrite:
                raise
        out, events = literal(recording.out), literal(recording.events)
        pipeline = Pipeline(
            recording.source,
            settings=replace(self.settings, out=out, events=events, overwrite=True),
            detector=self.detector,
        )
        pipeline.notes["source"] = identify(recording.source)
        self._running[recording.name] = pipeline
        try:
            if self._stopping:
                pipeline.stop()
            pipeline.run()
        finally:
            del self._running[recording.name]
        run = RunFile.beside(recording.out)
        assert run is not None
        return Done(Row.of_run(recording.name, run))

    def progress(self) -> dict[str, tuple[int, float]]:
        """Of each recording under way: frames done, and their share of the whole."""
        found = {}
        for name, pipeline in list(self._running.items()):
            (feed,) = pipeline.feeds
            found[name] = (
                feed.processed,
                min(1, feed.processed / (pipeline.expected_frames or 1e99)),
            )
        return found

    def stop(self) -> None:
        self._stopping = True
        for pipeline in list(self._running.values()):
            pipeline.stop()
