"""Decode, detect, track and sinks, joined. The CLI and the Python API both run this."""

import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

from avpdn_stream.cache import versions
from avpdn_stream.detections import read_boxes
from avpdn_stream.detector import Detector, weights_path
from avpdn_stream.errors import SourceError, UsageError
from avpdn_stream.results import Result, Sighting
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.outputs import Outputs, check_outputs
from avpdn_stream.sinks.run_file import Outcome, RunFiles
from avpdn_stream.stream.feed import QUIET_S, Feed, decoders_of
from avpdn_stream.stream.observer import Observer
from avpdn_stream.stream.runner import Detected, Runner
from avpdn_stream.stream.tracking import Tracker
from avpdn_stream.stream.web import serving
from avpdn_stream.video.area_choice import AreaChooser
from avpdn_stream.video.decoder_choice import choose_decoder
from avpdn_stream.video.image_folder import ImageFolder
from avpdn_stream.video.opening import name_sources, open_source
from avpdn_stream.video.source import Source

Stage: TypeAlias = Callable[[Result], Result]
Sink: TypeAlias = Callable[[Result], object]

POLL_S = 0.1

log = logging.getLogger(__name__)


class Pipeline:
    """One run over one or more sources. Iterate over it, or call `run`.

    Making one checks the sources and outputs and loads the model; no output is touched until it
    runs. Stages, sinks and `on_sighting` are called in the iterating thread. A sink that is also a
    context manager is entered and left with the run.
    """

    def __init__(
        self,
        *sources: str | Path | Source,
        settings: Settings | None = None,
        detector: Detector | None = None,
        stages: Sequence[Stage] = (),
        sinks: Sequence[Sink] = (),
        on_sighting: Callable[[Sighting], object] | None = None,
        pixels: bool = False,
    ) -> None:
        settings = settings or (detector.settings if detector else Settings())
        opened = {
            name: open_source(name, place, fps=settings.fps, transport=settings.rtsp_transport)
            for name, place in name_sources(sources).items()
        }
        if settings.fps and not any(isinstance(each, ImageFolder) for each in opened.values()):
            raise UsageError("--fps is for a folder of images; a video has its own times")
        check_outputs(
            settings, opened, detector.weights.path if detector else weights_path(settings)
        )
        areas = {
            name: AreaChooser(str(settings.roi), stills=s.stills) for name, s in opened.items()
        }
        for name, source in opened.items():
            source.check(settings.selection)
            if source.first_frame is not None:
                areas[name].check(source.first_frame)

        self.detector = detector = detector or Detector(settings)
        self.settings = settings = detector.with_thresholds(settings)
        assert settings.threshold is not None and settings.alert_threshold is not None
        self.threshold, alert_threshold = settings.threshold, settings.alert_threshold
        self.feeds = [
            Feed(
                name,
                choose_decoder(source, settings.decoder, detector.engine.device),
                areas[name],
                Tracker(
                    alert_threshold=alert_threshold,
                    confirm_s=settings.confirm_s,
                    hold_s=settings.hold_s,
                ),
                settings.selection,
            )
            for name, source in opened.items()
        ]
        self.notes: dict[str, Any] = {}  # for the run file
        self.view_url: str | None = None
        self.metrics_url: str | None = None
        self._stages, self._sinks, self._on_sighting = stages, sinks, on_sighting
        self._pixels = pixels
        self._outcome = Outcome()
        self._observer = Observer()
        self._started = self._stopping = False

    @property
    def status(self) -> str:
        """As in the run file: running, complete, interrupted, damaged or failed."""
        return self._outcome.status

    def run(self) -> str:
        """Runs to the end, or until `stop`, and returns the status."""
        for _ in self:
            pass
        return self.status

    def stop(self) -> None:
        """Ends the run soon. Safe from another thread and from a signal handler."""
        self._stopping = True

    def __iter__(self) -> Generator[Result, None, None]:
        if self._started:
            raise UsageError("a Pipeline runs once; make another, with detector= to keep the model")
        self._started, detector = True, self.detector
        with ExitStack() as threads, ExitStack() as stack:  # outputs close before any long wait
            stack.push(lambda kind, error, trace: self._outcome.conclude(self.feeds, error))
            if self.settings.metrics_port is not None:
                self._serve_metrics(stack)
            run_files = RunFiles(self.feeds, detector, self.settings, self.notes)
            outputs = Outputs(stack, self.settings, self.feeds, run_files, self._observer)
            self.view_url = outputs.view_url
            for sink in self._sinks:
                if isinstance(sink, AbstractContextManager):
                    stack.enter_context(sink)
            runner = Runner(self.feeds, detector.engine, detector.input_size, self._observer)
            threads.callback(runner.join)
            stack.callback(self._report_sightings, outputs, final=True)
            stack.callback(runner.stop)
            runner.start()
            while not (self._stopping or runner.finished):
                detected = runner.next(POLL_S)
                self._observer.heartbeat(
                    stuck=runner.busy and not detected, waiting=len(runner.inbox)
                )
                outputs.keep_files_current()
                result = detected and self._deliver(detected, [*outputs.sinks, *self._sinks])
                self._report_sightings(outputs)
                if result:
                    yield result if self._pixels else replace(result, picture=None)
            for feed in self.feeds:
                if feed.read_to_end and not feed.decoded:
                    log.warning("%s: --start, --end and --every leave no frame", feed.source.label)
            if runner.finished and (errors := [feed.error for feed in self.feeds if feed.error]):
                raise SourceError(errors[-1])

    def _deliver(self, detected: Detected, sinks: list[Sink]) -> Result:
        (job, pixels, output), began = detected, time.monotonic()
        feed, frame = job.feed, job.frame
        floor = self.threshold if feed.source.stills else min(self.threshold, feed.tracker.weak)
        wall_time = None
        if feed.source.live:
            feed.watch_for_freezing(pixels, job.arrived)
            wall_time = datetime.fromtimestamp(time.time() - (began - job.arrived), UTC)
        result = Result(
            feed=feed.name,
            frame=frame.index,
            time_s=frame.time_s,
            width=frame.picture.width,
            height=frame.picture.height,
            roi=job.area,
            boxes=read_boxes(output, job.area, self.detector.classes, floor),
            file=frame.file,
            wall_time=wall_time,
            picture=frame.picture,
        )
        if not feed.source.stills:
            result = replace(result, boxes=feed.tracker.update(result)).above(self.threshold)
        feed.count_result(len(result.boxes))
        tracked = time.monotonic()
        for stage in self._stages:
            result = stage(result)
            if not isinstance(result, Result):
                raise UsageError(
                    f"stage {stage!r} must return a Result, not {type(result).__name__}"
                )
        for sink in sinks:
            sink(result)
        self._observer.stage("track", tracked - began)
        self._observer.stage("sink", time.monotonic() - tracked)
        self._observer.delay(feed.name, time.monotonic() - job.arrived)
        return result

    def _report_sightings(self, outputs: Outputs, *, final: bool = False) -> None:
        for feed in self.feeds:
            if final or (feed.source.live and feed.quiet_s > max(self.settings.hold_s, QUIET_S)):
                feed.tracker.expire()
            for sighting in feed.tracker.take_ended():
                outputs.write_sighting(sighting)
                if self._on_sighting:
                    self._on_sighting(sighting)

    def _serve_metrics(self, stack: ExitStack) -> None:
        from avpdn_stream.stream.metrics import Metrics

        engine = self.detector.engine
        build = {
            "version": versions("avpdn-stream").get("avpdn-stream", "unknown"),
            "engine": engine.name,
            "precision": engine.precision,
            "device": engine.device,
            "weights": self.detector.weights.sha256[:12],
        }
        self._observer = metrics = Metrics(self.feeds, build)
        server = serving(str(self.settings.metrics_port), metrics.routes, any_name=True)
        self.metrics_url = stack.enter_context(server)
        log.info("metrics at %s/metrics", self.metrics_url)

    def describe(self) -> str:
        decoders = decoders_of(self.feeds)
        return f"threshold {self.threshold:g}, decoder {decoders}, {self.detector.describe()}"
