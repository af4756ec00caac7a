"""The whole benchmark, a figure at a time."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avpdn_stream.benchmark.material import recording, untrained_weights
from avpdn_stream.benchmark.timing import Spread, describe_machine, time_model, time_run
from avpdn_stream.detector import Detector
from avpdn_stream.settings import Settings

if TYPE_CHECKING:
    from avpdn_stream.benchmark.video import VideoTimer

FORMAT_VERSION = 1
MAX_LIVE_FEEDS = 256
RUN_FRAMES = 101  # A run this long is timed for its start and its memory.
EXPLAINED = 0.7  # Below this share of what decoding and the model allow, something else limits.

Report = dict[str, Any]

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Plan:
    source: Path | None = None
    preset: str | None = None
    batches: Sequence[int] = ()  # By default, each size that the engine is built for.
    feeds: Sequence[int] = (1, 2, 4)
    seconds: float = 2.0
    repeats: int = 3
    model_only: bool = False


def measure(plan: Plan, settings: Settings) -> Iterator[Report]:
    """Yields the report each time that it has grown."""
    with_video = not plan.model_only and find_spec("av")
    if plan.source and with_video:
        from avpdn_stream.video.sources.opening import open_source

        open_source("0", plan.source, fps=None)  # A fault shows before anything is timed.
    if plan.preset:
        settings = replace(settings, weights=untrained_weights(plan.preset))
    detector = Detector(settings)
    engine, side = detector.engine, detector.input_size
    report: Report = {
        "format_version": FORMAT_VERSION,
        "complete": False,
        "machine": describe_machine(engine.device),
        "model": {
            "name": plan.preset or detector.weights.path.name,
            "trained": plan.preset is None,
            "input_size": side,
            "engine": engine.name,
            "precision": engine.precision,
            "device": engine.device,
            "fallbacks": detector.fallbacks,
        },
        "seconds": plan.seconds,
        "repeats": plan.repeats,
        "model_alone": [],
        "left_out": [],
    }
    for batch in plan.batches or (1, 4, 16, *[n for n in (32, 64) if n <= engine.batch_size]):
        if engine.device != "cpu" and batch > engine.batch_size:
            report["left_out"].append(f"batch {batch}: this engine takes up to {engine.batch_size}")
            continue
        log.info("timing the model alone, batch %d", batch)
        report["model_alone"].append(time_model(engine, side, batch, plan.seconds, plan.repeats))
        yield report
    if with_video:
        yield from _with_video(report, plan, detector)
    elif not plan.model_only:
        report["left_out"].append("decoding and the pipeline: PyAV is not installed")
    if engine.device != "cpu":
        import torch

        report["peak_gpu_mb"] = round(torch.cuda.max_memory_reserved(engine.device) / 2**20)
    report["complete"] = True
    yield report


def _with_video(report: Report, plan: Plan, detector: Detector) -> Iterator[Report]:
    from avpdn_stream.benchmark.video import VideoTimer

    # On a GPU the clip is long enough to be cut into a piece for each decoder.
    frames = 500 if detector.engine.device == "cpu" else 1200
    source, settings = plan.source or recording(frames=frames), detector.settings
    timer = VideoTimer(source, detector, plan.seconds, plan.repeats)
    report["source"] = {
        "name": plan.source.name if plan.source else "a synthetic clip",
        **timer.describe(),
    }
    log.info("timing decoding alone")
    report["decoding_alone"], report["files"] = timer.decoding(), []
    yield report
    for feeds in plan.feeds:
        log.info("timing the pipeline, files at once: %d", feeds)
        report["files"].append(timer.files(feeds))
        yield report
    report["limiting_stage"] = _limiting_stage(report)
    if camera_rate := report["source"].get("frames_per_s"):
        best = max(each["frames_per_s"].median for each in report["files"])
        yield from _live(report, timer, int(best / camera_rate))
    else:
        report["left_out"].append("live feeds: the source is not a video")
    log.info("timing the start of a run")
    names = ("weights", "device", "engine", "precision", "decoder")
    flags = [f"--{name}={value}" for name in names if (value := getattr(settings, name))]
    runs = [time_run(source, *flags, frames=RUN_FRAMES) for _ in range(plan.repeats)]
    report["first_record_s"] = Spread.of([run.first_record_s for run in runs])
    report["peak_memory_mb"] = round(max(run.peak_mb for run in runs)) or None


def _live(report: Report, timer: "VideoTimer", guess: int) -> Iterator[Report]:
    """Times one feed for its delay, then searches for the most, which the files' rate bounds."""
    held, too_many, report["live"] = 0, min(MAX_LIVE_FEEDS, guess + 1) + 1, []
    while too_many - held > 1:
        feeds = (held + too_many + 1) // 2 if report["live"] else 1
        log.info("timing the pipeline, live feeds: %d", feeds)
        point = timer.live(feeds)
        held, too_many = (feeds, too_many) if point["held"] else (held, feeds)
        report["live"] = sorted([*report["live"], point], key=lambda each: each["feeds"])
        yield report
    report["live_feeds_held"] = held


def _limiting_stage(report: Report) -> str:
    model, whole = (
        max((each["frames_per_s"].median for each in report[key]), default=float("inf"))
        for key in ("model_alone", "files")
    )
    decoding = report["decoding_alone"].median
    on_same_cores = report["model"]["device"] == "cpu"
    allowed = 1 / (1 / model + 1 / decoding) if on_same_cores else min(model, decoding)
    if whole < EXPLAINED * allowed:
        return "the rest (picture area, scaling, tracking)"
    return "the model" if model < decoding else "decoding"
