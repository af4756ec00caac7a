"""A run: frames go from their sources through the model and the stages to the sinks."""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict
from functools import partial
from os import PathLike
from os.path import abspath
from pathlib import Path
from typing import Any

from avpdn_stream.core.cache import PACKAGES, versions
from avpdn_stream.core.errors import SourceError, UsageError
from avpdn_stream.core.files import check_outputs
from avpdn_stream.core.installation import find_weights
from avpdn_stream.core.records import Result
from avpdn_stream.core.run_file import RunFile, SettingsEntry, Status, WeightsEntry
from avpdn_stream.core.sightings import Sighting
from avpdn_stream.core.urls import RtspUrl, is_url
from avpdn_stream.detector import Detector, as_picture, detect, prepare
from avpdn_stream.settings import Settings
from avpdn_stream.sinks.annotated import AnnotatedVideo
from avpdn_stream.sinks.base import Callbacks, Run, Sink
from avpdn_stream.sinks.json_lines import ResultsFile, SightingsFile
from avpdn_stream.sinks.metrics import Metrics
from avpdn_stream.sinks.paths import OutputFiles, planned_files
from avpdn_stream.sinks.view import View
from avpdn_stream.stream.feed import QUIET_S, Feed, FeedStatus, Observer, conclude
from avpdn_stream.stream.runner import Runner
from avpdn_stream.stream.stages import Stage, StagePlan
from avpdn_stream.video.roi import AreaChooser
from avpdn_stream.video.sources.base import Source
from avpdn_stream.video.sources.decoder_choice import choose_decoder
from avpdn_stream.video.sources.opening import SEGMENTS, open_sources
from avpdn_stream.video.sources.own_frames import OwnFrames
from avpdn_stream.video.sources.segments import Segments

# Sinks open in this order and close in reverse. Servers come first, so that a port in use leaves
# no file behind. The results come next, so that their run file records any other sink's failure.
SINKS: tuple[type[Sink], ...] = (Metrics, View, ResultsFile, SightingsFile, AnnotatedVideo)
TICK_S = 0.1

log = logging.getLogger(__name__)


class Pipeline:
    """One run over one or more sources. Iterate over it, or call `run`.

    A source is a path, a URL, or an iterable of images or of pairs of (time_s, image).
    Making one checks the sources and outputs and loads the model; no output is touched until it
    runs. Stages, sinks and `on_sighting` are called in the iterating thread. A sink that is also a
    context manager is entered and left with the run.
    """

    def __init__(
        self,
        *sources: str | Path | Source | Iterable[Any],
        settings: Settings | None = None,
        detector: Detector | None = None,
        before_tracking: Sequence[Stage] = (),
        stages: Sequence[Stage] = (),
        sinks: Sequence[Callable[[Result], object]] = (),
        on_sighting: Callable[[Sighting], object] | None = None,
        pixels: bool = False,
    ) -> None:
        settings = settings or (detector.settings if detector else Settings())
        settings = detector.adopt(settings) if detector else settings
        opened = open_sources(
            [
                each if isinstance(each, str | PathLike | Source) else _own_frames(each, settings)
                for each in sources
            ],
            settings,
        )
        self._planned = planned_files(settings, opened)
        inputs = [find_weights(settings.weights), *(p for s in opened.values() for p in s.files)]
        check_outputs(self._planned, inputs, overwrite=settings.overwrite)
        self._areas = [AreaChooser(str(settings.roi), stills=s.stills) for s in opened.values()]
        for source, areas in zip(opened.values(), self._areas, strict=True):
            source.check(settings.selection)
            if source.first_frame is not None:
                areas.check(source.first_frame)

        self.detector = detector = detector or Detector(settings)
        self.settings = resolved = detector.with_thresholds(settings)
        assert resolved.threshold is not None and resolved.alert_threshold is not None
        self._plan = StagePlan(
            threshold=resolved.threshold,
            keeps_weak_boxes=settings.threshold is None,
            alert_threshold=resolved.alert_threshold,
            confirm_s=settings.confirm_s,
            hold_s=settings.hold_s,
            before_tracking=before_tracking,
            after_tracking=stages,
        )
        device = detector.engine.device
        self._feeds = [
            Feed(name, s if s.software_only else choose_decoder(s, settings.decoder, device))
            for name, s in opened.items()
        ]
        self.status: Status = "running"
        self.notes: dict[str, Any] = {}  # They are stored in the run file.
        for source in opened.values():
            if isinstance(source, Segments):
                self.notes[SEGMENTS] = [abspath(path) for path in source.files]
        self.urls: dict[str, str] = {}  # Of the "view" and the "metrics", once they are served.
        self._callbacks, self._pixels = Callbacks(sinks, on_sighting), pixels
        self._started = self._stopping = False

    @property
    def feeds(self) -> list[FeedStatus]:
        """How each feed stands now. Any thread may ask."""
        return [feed.snapshot() for feed in self._feeds]

    @property
    def expected_frames(self) -> int | None:
        """An estimate for a progress bar, if every source has a known length."""
        sources, count = [feed.source for feed in self._feeds], self.settings.selection.count
        counts = [count(s.expected_frames, s.interval_s) for s in sources if s.expected_frames]
        return sum(counts) if len(counts) == len(sources) else None

    def describe(self) -> str:
        decoders = ", ".join(dict.fromkeys(feed.decoder for feed in self.feeds))
        return f"threshold {self._plan.threshold:g}, decoder {decoders}, {self.detector.describe()}"

    def run(self) -> Status:
        """Runs to the end, or until `stop`, and returns the status."""
        for _ in self._batches():
            pass
        return self.status

    def stop(self) -> None:
        """Ends the run soon. It is safe to call from another thread and from a signal handler."""
        self._stopping = True

    def __iter__(self) -> Generator[Result, None, None]:
        with closing(self._batches()) as batches:
            for batch in batches:
                yield from batch if self._pixels else map(Result.without_pixels, batch)

    def _batches(self) -> Generator[list[Result], None, None]:
        if self._started:
            raise UsageError("a Pipeline runs once; make another, with detector= to keep the model")
        self._started = True
        with ExitStack() as threads, ExitStack() as outputs:  # Outputs close before any long wait.
            run, sinks = self._open_sinks(outputs)
            runner = self._runner(run.observer)
            threads.callback(runner.join)

            def report(sighting: Sighting) -> None:
                for sink in sinks:
                    sink.write_sighting(sighting)

            stages = {feed.name: self._plan.stages_for(feed, report) for feed in self._feeds}
            outputs.callback(lambda: _flush([stage for s in stages.values() for stage in s]))
            outputs.callback(runner.stop)
            runner.start()
            tick_due = 0.0
            while not (self._stopping or runner.finished):
                batch, began = runner.next(TICK_S), time.monotonic()
                for position, result in enumerate(batch):
                    for stage in stages[result.feed]:
                        result = stage(result)
                    batch[position] = result
                if batch:
                    run.observer.stage("track", (tracked := time.monotonic()) - began)
                    for sink in sinks:
                        sink.write(batch)
                    run.observer.stage("sink", time.monotonic() - tracked)
                if began >= tick_due:
                    tick_due = began + TICK_S
                    self._tick(run, sinks, stages)
                yield batch
            for feed in self._feeds:
                if feed.intake.read_to_end:
                    self._check_the_end(feed)
        if self.status == "failed":
            raise SourceError(conclude(self.feeds, None)[1])

    def _check_the_end(self, feed: Feed) -> None:
        """A recording that is still being written must not count as complete."""
        try:
            while not (finished := feed.source.is_finished()) and not self._stopping:
                time.sleep(TICK_S)
            feed.intake.read_to_end = finished
        except SourceError as error:
            feed.intake.error = str(error)
        if not (feed.intake.read or feed.source.skipped):
            log.warning("%s: --start, --end and --every leave no frame", feed.source.label)

    def _runner(self, observer: Observer) -> Runner:
        engine, info = self.detector.engine, self.detector.weights.info
        steps: dict[str, Callable[[list[Result]], None]] = {
            "prepare": partial(prepare, side=info.architecture.input_size),
            "detect": partial(detect, engine=engine, info=info, threshold=self._plan.lowest_score),
        }
        feeds = dict(zip(self._feeds, self._areas, strict=True))
        return Runner(feeds, self.settings.selection, engine, steps, observer)

    def _open_sinks(self, outputs: ExitStack) -> tuple[Run, list[Sink]]:
        files = OutputFiles(self._planned, live=any(feed.source.live for feed in self._feeds))

        def finish(_kind: object, error: BaseException | None, _trace: object) -> None:
            self.status, _ = conclude(self.feeds, error)
            empty = not any(feed.processed for feed in self.feeds)
            files.finish(whole=self.status in ("complete", "damaged"), empty=empty)

        outputs.push(finish)
        run = Run(
            settings=self.settings,
            about=self._about(),
            feeds=lambda: self.feeds,
            stopping=lambda: self._stopping,
            files=files,
            observer=Observer(),
            urls=self.urls,
        )
        sinks = [*(sink for kind in SINKS for sink in kind.wanted(run)), self._callbacks]
        for sink in sinks:
            outputs.enter_context(sink).open()
        return run, sinks

    def _tick(self, run: Run, sinks: list[Sink], stages: dict[str, list[Stage]]) -> None:
        run.files.check()
        for sink in sinks:
            sink.tick()
        for feed in self._feeds:
            if feed.source.live and feed.tally.quiet_s > max(self.settings.hold_s, QUIET_S):
                _flush(stages[feed.name])

    def _about(self) -> RunFile:
        detector, settings = self.detector, self.settings
        engine, weights = detector.engine, detector.weights
        annotate = [RtspUrl.parse(t).shown if is_url(t) else t for t in settings.annotate_targets]
        return RunFile(
            engine=engine.name,
            precision=engine.precision,
            device=engine.device,
            fallbacks=detector.fallbacks,
            weights=WeightsEntry(
                name=weights.path.name, sha256=weights.sha256, classes=list(detector.classes)
            ),
            versions=versions(*PACKAGES),
            settings=SettingsEntry.model_validate(asdict(settings) | {"annotate": annotate}),
            keeps_weak_boxes=self._plan.keeps_weak_boxes,
            notes=self.notes,
        )


def _own_frames(frames: Iterable[Any], settings: Settings) -> Source:
    if not isinstance(frames, Iterable):
        raise UsageError(
            f"a source must be a path, a URL or an iterable of frames, not {type(frames)}"
        )
    return OwnFrames(frames, settings.fps, as_picture)


def _flush(stages: Sequence[Stage]) -> None:
    for stage in stages:
        if flush := getattr(stage, "flush", None):
            flush()
