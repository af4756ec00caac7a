"""Serves `/metrics` for Prometheus, and `/healthz`."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Self

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from avpdn_stream.core.records import Result
from avpdn_stream.model.architecture import SCENES
from avpdn_stream.sinks.base import Run, Sink
from avpdn_stream.stream.feed import Observer

STALLED_S = 5.0
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.12, 0.25, 0.5, 1, 2.5)
_COUNTERS = {
    "frames_decoded": ("decoded", "Frames received."),
    "frames_processed": ("processed", "Frames examined by the model."),
    "frames_dropped": ("dropped", "Frames passed over to keep up."),
    "decode_errors": ("decode_errors", "Corrupt packets and frames."),
    "reconnects": ("reconnects", "Connections after the first."),
    "detections": ("detections", "Boxes at or above the threshold."),
    "alerts": ("alerts", "Tracks confirmed."),
}

log = logging.getLogger(__name__)


class Metrics(Sink, Observer, Collector):
    @classmethod
    def wanted(cls, run: Run) -> Iterable[Self]:
        return [] if run.settings.metrics_port is None else [cls(run)]

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.run, about = run, run.about
        build = {
            "version": about.versions.get("avpdn-stream", "unknown"),
            "engine": about.engine,
            "precision": about.precision,
            "device": about.device,
            "weights": about.weights.sha256[:12],
        }
        self._not_annotated, self._last_frame = Counter[str](), dict[str, float]()
        self._stage = Histogram(
            "avpdn_stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS, registry=None
        )
        self._delay = Histogram(
            "avpdn_delay_seconds",
            "From a frame's arrival until its result goes to the sinks.",
            ["feed"],
            buckets=_SECONDS,
            registry=None,
        )
        self._batch = Histogram(
            "avpdn_batch_size",
            "Frames per model call.",
            buckets=(1, 2, 4, 8, 16, 32, 64),
            registry=None,
        )
        self._queue = Gauge("avpdn_queue_depth", "Frames waiting for the model.", registry=None)
        self._build = Gauge("avpdn_build_info", "What is running.", list(build), registry=None)
        self._build.labels(**build).set(1)
        for feed in run.feeds():
            self._delay.labels(feed.name)
        self._beat = time.monotonic()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector("avpdn", registry=self.registry)

    def open(self) -> None:
        from starlette.responses import JSONResponse, Response
        from starlette.routing import Route

        from avpdn_stream.sinks.web import serving

        text = "text/plain; version=0.0.4; charset=utf-8"
        routes = [
            Route("/metrics", lambda _: Response(generate_latest(self.registry), media_type=text)),
            Route("/healthz", lambda _: JSONResponse(*self._health())),
        ]
        server = serving(str(self.run.settings.metrics_port), routes, any_name=True)
        self.run.observer, self.run.urls["metrics"] = self, self.enter_context(server)
        log.info("metrics at %s/metrics", self.run.urls["metrics"])

    def write(self, results: Sequence[Result]) -> None:
        now, unix_s = time.monotonic(), time.time()
        for result in results:
            self._delay.labels(result.feed).observe(now - (result.arrived or now))
            self._last_frame[result.feed] = unix_s

    def stage(self, name: str, seconds: float) -> None:
        self._stage.labels(name).observe(seconds)

    def batch(self, size: int, waiting: int) -> None:
        self._batch.observe(size)
        self._queue.set(waiting)

    def not_annotated(self, feed: str) -> None:
        self._not_annotated[feed] += 1

    def heartbeat(self) -> None:
        self._beat = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        feeds = self.run.feeds()
        for name, (attribute, about) in _COUNTERS.items():
            counter = CounterMetricFamily(f"avpdn_{name}", about, labels=["feed"])
            for feed in feeds:
                counter.add_metric([feed.name], attrgetter(attribute)(feed))
            yield counter
        skipped = CounterMetricFamily(
            "avpdn_frames_not_annotated", "Frames that annotated video left out.", labels=["feed"]
        )
        scenes = CounterMetricFamily(
            "avpdn_scene_frames", "Frames examined, by scene.", labels=["feed", "scene"]
        )
        for feed in feeds:
            skipped.add_metric([feed.name], self._not_annotated[feed.name])
            for scene in SCENES:
                scenes.add_metric([feed.name, scene], feed.scenes.get(scene, 0))
        yield from (skipped, scenes)
        up, frozen, last = (
            GaugeMetricFamily(f"avpdn_{name}", about, labels=["feed"])
            for name, about in (
                ("feed_up", "1 while the feed's frames are being examined."),
                ("feed_frozen", "1 while the feed repeats one picture."),
                ("last_frame_timestamp_seconds", "Unix time of the last result, or 0."),
            )
        )
        for feed in feeds:
            up.add_metric([feed.name], feed.state != "no signal")
            frozen.add_metric([feed.name], feed.state == "frozen")
            last.add_metric([feed.name], self._last_frame.get(feed.name, 0))
        yield from (up, frozen, last)
        for metric in (self._stage, self._delay, self._batch, self._queue, self._build):
            for family in metric.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family

    def _health(self) -> tuple[dict[str, object], int]:
        """This is about the process. A restart would not help a dead feed, so that is healthy."""
        healthy = time.monotonic() - self._beat < STALLED_S
        feeds = {feed.name: feed.state for feed in self.run.feeds()}
        return {"status": "ok" if healthy else "stalled", "feeds": feeds}, 200 if healthy else 503
