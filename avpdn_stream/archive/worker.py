"""One model and the recordings under way on it. It runs in a process that may crash or hang."""

import hashlib
import logging
import os
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from filelock import FileLock, Timeout

from avpdn_stream.archive.recordings import ConflictError, Recording
from avpdn_stream.archive.summary import Row
from avpdn_stream.core.devices import CORES_VARIABLE, usable_cores
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.core.run_file import RunFile
from avpdn_stream.detector import Detector
from avpdn_stream.pipeline import Pipeline
from avpdn_stream.results.study import FINISHED
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.paths import literal
from avpdn_stream.video.sources.opening import open_source

JOBS_ON_A_GPU = 8


class Loaded(NamedTuple):
    description: str
    jobs: int  # This many recordings at a time keep the model fed.
    weights: str  # Their hash.
    precision: str


class Done(NamedTuple):
    row: Row
    skipped: bool = False
    grew: bool = False


class Activity(NamedTuple):
    """How far one recording is."""

    steps: int = 0  # It rises for as long as the work goes on.
    grace_s: float = 0.0  # A step may rightly take this long.
    frames: int = 0
    share: float = 0.0


@dataclass
class _Job:
    steps: int = 0
    grace_s: float = 0.0
    pipeline: Pipeline | None = None

    def step(self) -> None:
        self.steps += 1

    def row_of(self, recording: Recording, run: RunFile) -> Row:
        self.grace_s += run.records / 1000  # Making the row reads every record in one step.
        return Row.of_run(recording.name, run)

    def activity(self) -> Activity:
        if self.pipeline is None:
            return Activity(self.steps, self.grace_s)
        (feed,) = self.pipeline.feeds
        share = min(1, feed.processed / (self.pipeline.expected_frames or 1e99))
        return Activity(self.steps + feed.processed, self.grace_s, feed.processed, share)


class Worker:
    """After `load`, its methods are called from several threads."""

    def __init__(self, cores: int | None = None) -> None:
        if cores:
            os.environ[CORES_VARIABLE] = str(cores)
        self._jobs: dict[str, _Job] = {}
        self._stopping = False

    def load(self, settings: Settings) -> Loaded:
        logging.getLogger("avpdn_stream").addHandler(logging.NullHandler())  # The rows say it all.
        self.settings = settings
        return self._use(Detector(settings))

    def switch_precision(self, precision: str) -> Loaded:
        """Raises if this machine cannot, and then keeps the model that it has."""
        detector = Detector(replace(self.settings, precision=precision))
        if detector.engine.precision != precision:
            raise AvpdnError("; ".join(detector.fallbacks))
        return self._use(detector)

    def _use(self, detector: Detector) -> Loaded:
        self.detector, engine = detector, detector.engine
        jobs = max(2, usable_cores() // 3) if engine.device == "cpu" else JOBS_ON_A_GPU
        return Loaded(detector.describe(), jobs, detector.weights.sha256, engine.precision)

    def process(self, recording: Recording) -> Done:
        """Waits while another batch has this recording, and then finds it finished."""
        name = hashlib.sha256(os.fsencode(recording.name)).hexdigest()[:24]
        job = self._jobs[recording.name] = _Job()
        done, size = Done(Row(recording.name, "pending")), recording.size()
        try:
            lock = FileLock(recording.out_dir / ".locks" / name)
            while not self._stopping:
                job.step()
                with suppress(Timeout), lock.acquire(timeout=0.5):
                    done = self._process(recording, job)
                    break
        except ConflictError as error:
            done = Done(Row(recording.name, "conflict", f"{error}; --overwrite replaces them"))
        except Exception as error:  # Whatever one recording does, the others go on.
            cause = one_line(str(error).removeprefix(f"{recording.source}: ") or error)
            done = Done(Row(recording.name, "failed", cause))
        finally:
            del self._jobs[recording.name]
        return done._replace(grew=recording.size() > size)

    def _process(self, recording: Recording, job: _Job) -> Done:
        try:
            if run := recording.finished_run(self.detector, self.settings, job.step):
                return Done(job.row_of(recording, run), skipped=True)
        except ConflictError:
            if not self.settings.overwrite:
                raise
        source = open_source("0", recording.source, self.settings)
        out, events = literal(recording.out), None if source.stills else literal(recording.events)
        pipeline = Pipeline(
            source,
            settings=replace(self.settings, out=out, events=events, overwrite=True),
            detector=self.detector,
        )
        began = time.monotonic()
        pipeline.notes["source"] = recording.identify(job.step)
        # A decoder may scan the whole file before its first frame, and --every skips frames.
        job.grace_s = 2 * (time.monotonic() - began) + self.settings.every / 10
        job.pipeline = pipeline
        if self._stopping:
            pipeline.stop()
        if (status := pipeline.run()) not in FINISHED:  # The run file may be an earlier run's.
            return Done(Row(recording.name, status))
        if (run := RunFile.beside(recording.out)) is None:
            raise AvpdnError("its results were removed during the batch")
        return Done(job.row_of(recording, run))

    def report(self, stop: bool) -> dict[str, Activity]:
        """Tells how far each recording under way is. With `stop`, they all end soon."""
        self._stopping |= stop
        jobs = dict(self._jobs)
        for job in jobs.values():
            if stop and job.pipeline:
                job.pipeline.stop()
        return {name: job.activity() for name, job in jobs.items()}
