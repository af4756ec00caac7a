"""`/metrics` for Prometheus, and `/healthz`."""

import json
import time
from collections.abc import Iterator, Sequence
from operator import attrgetter

from prometheus_client import CollectorRegistry, Gauge, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from avpdn_stream.stream.feed import FROZEN, NO_SIGNAL, Feed
from avpdn_stream.stream.observer import Observer
from avpdn_stream.stream.web import Reply, Routes

STALLED_S = 5.0
_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.12, 0.25, 0.5, 1, 2.5)
_COUNTERS = {
    "frames_decoded": ("decoded", "Frames received."),
    "frames_processed": ("processed", "Frames examined by the model."),
    "frames_dropped": ("dropped", "Frames passed over to keep up."),
    "frames_not_annotated": ("not_annotated", "Frames that annotated video left out to keep up."),
    "decode_errors": ("source.errors", "Corrupt packets and frames."),
    "reconnects": ("source.reconnects", "Connections after the first."),
    "detections": ("detections", "Boxes at or above the threshold."),
    "alerts": ("tracker.alerts", "Tracks confirmed."),
}


class Metrics(Observer, Collector):
    def __init__(self, feeds: Sequence[Feed], build: dict[str, str]) -> None:
        self.feeds = feeds
        self._stage = Histogram(
            "avpdn_stage_seconds", "Time in each stage.", ["stage"], buckets=_SECONDS, registry=None
        )
        self._delay = Histogram(
            "avpdn_delay_seconds",
            "From a frame's arrival until the sinks have its result.",
            ["feed"],
            buckets=_SECONDS,
            registry=None,
        )
        self._batch = Histogram(
            "avpdn_batch_size", "Frames per model call.", buckets=(1, 2, 4, 8, 16), registry=None
        )
        self._queue = Gauge("avpdn_queue_depth", "Frames waiting for the model.", registry=None)
        self._build = Gauge("avpdn_build_info", "What is running.", list(build), registry=None)
        self._build.labels(**build).set(1)
        for feed in feeds:
            self._delay.labels(feed.name)
        self._beat = time.monotonic()
        self.registry = CollectorRegistry()
        self.registry.register(self)
        ProcessCollector("avpdn", registry=self.registry)

    def stage(self, name: str, seconds: float) -> None:
        self._stage.labels(name).observe(seconds)

    def batch(self, size: int) -> None:
        self._batch.observe(size)

    def delay(self, feed: str, seconds: float) -> None:
        self._delay.labels(feed).observe(seconds)

    def heartbeat(self, *, stuck: bool, waiting: int) -> None:
        self._queue.set(waiting)
        if not stuck:
            self._beat = time.monotonic()

    def collect(self) -> Iterator[Metric]:
        for name, (attribute, about) in _COUNTERS.items():
            counter = CounterMetricFamily(f"avpdn_{name}", about, labels=["feed"])
            for feed in self.feeds:
                counter.add_metric([feed.name], attrgetter(attribute)(feed))
            yield counter
        up, frozen, last = (
            GaugeMetricFamily(f"avpdn_{name}", about, labels=["feed"])
            for name, about in (
                ("feed_up", "1 while the feed's frames are being examined."),
                ("feed_frozen", "1 while the feed repeats one picture."),
                ("last_frame_timestamp_seconds", "Unix time of the last result, or 0."),
            )
        )
        for feed in self.feeds:
            up.add_metric([feed.name], feed.state != NO_SIGNAL)
            frozen.add_metric([feed.name], feed.state == FROZEN)
            last.add_metric([feed.name], feed.last_frame_unix_s)
        yield from (up, frozen, last)
        for metric in (self._stage, self._delay, self._batch, self._queue, self._build):
            for family in metric.collect():
                family.samples = [s for s in family.samples if not s.name.endswith("_created")]
                yield family

    @property
    def routes(self) -> Routes:
        text = "text/plain; version=0.0.4; charset=utf-8"
        return {
            "/metrics": lambda query: Reply(generate_latest(self.registry), text),
            "/healthz": lambda query: self._health(),
        }

    def _health(self) -> Reply:
        """About the process. A dead feed leaves it healthy, since a restart would not help."""
        healthy = time.monotonic() - self._beat < STALLED_S
        feeds = {feed.name: feed.state for feed in self.feeds}
        body = json.dumps({"status": "ok" if healthy else "stalled", "feeds": feeds})
        return Reply(body.encode(), "application/json", 200 if healthy else 503)
