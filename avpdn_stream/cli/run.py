"""`avpdn-stream run`"""

import logging
import sys
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from avpdn_stream.cli.options import PATH, given, setting_options
from avpdn_stream.cli.signals import Signals
from avpdn_stream.cli.terminal import progress_bar, show_times_in_log
from avpdn_stream.core.errors import UsageError, several
from avpdn_stream.settings import ABOUT, Settings

if TYPE_CHECKING:
    from avpdn_stream.pipeline import Pipeline

log = logging.getLogger(__name__)


@click.command()
@click.argument("sources", metavar="[NAME=]SOURCE...", nargs=-1)
@click.option("--synthetic", is_flag=True, help="Use a generated clip, for want of a recording.")
@click.option(
    "--pipeline",
    "pipeline_file",
    type=PATH,
    metavar="FILE.toml",
    help="Read sources and settings from a file. What is given here wins.",
)
@setting_options(*ABOUT)
def run(
    sources: tuple[str, ...], synthetic: bool, pipeline_file: Path | None, **flags: Any
) -> None:
    """Find polyps in recordings or live feeds.

    SOURCE is a video or DICOM file, a folder of images, - for standard input, a capture card such
    as /dev/video0, or an rtsp://, srt://, udp://, rtmp:// or http:// URL.

    Exit status: 0 complete; 1 failed; 2 wrong usage; 3 the source was damaged, and every readable
    frame was written; 128+N after signal N on a file.
    """
    settings, named = Settings(), list[str | Path](sources)
    if pipeline_file:
        from avpdn_stream.cli.pipeline_file import read_pipeline_file

        listed, settings = read_pipeline_file(pipeline_file)
        named = named or ([] if synthetic else [*listed])
    settings = replace(settings, **given(flags))
    outputs = (settings.out, settings.events, settings.view, settings.metrics_port)
    if (named or synthetic) and not (any(outputs) or settings.annotate):
        raise UsageError("say where the results go, such as --out boxes.jsonl or --out -")
    signals = Signals()
    if synthetic:
        from avpdn_stream.video.synthetic import synthetic_clip

        log.info(
            "this clip is synthetic: it shows that the tool runs, not how well it finds polyps"
        )
        named.append(synthetic_clip())

    from avpdn_stream.pipeline import Pipeline

    pipeline = Pipeline(*named, settings=settings)
    signals.on_first = pipeline.stop
    if any(feed.live for feed in pipeline.feeds):
        show_times_in_log()
    log.info("%s", pipeline.describe())
    _run_with_progress(pipeline)
    sys.exit({"interrupted": 128 + signals.received, "damaged": 3}.get(pipeline.status, 0))


def _run_with_progress(pipeline: "Pipeline") -> None:
    began = time.monotonic()
    with progress_bar(total=pipeline.expected_frames, unit=" frames") as bar:
        for _ in pipeline:
            bar.update()
    seconds = time.monotonic() - began
    for feed in pipeline.feeds:
        parts = [
            f"{feed.processed} frames in {seconds:.1f} s ({feed.processed / seconds:.0f} frames/s)",
            f"{feed.frames_with_boxes} with a box",
        ]
        if not feed.stills:
            parts.append(several(feed.alerts, "sighting"))
        parts += [f"{n} {scene}" for scene in ("outside", "blank") if (n := feed.scenes.get(scene))]
        if feed.live:
            parts += [f"{feed.dropped} dropped", f"{feed.reconnects} reconnects"]
        name = f"feed {feed.name}: " if len(pipeline.feeds) > 1 else ""
        log.info("%s%s: %s", name, feed.status, ", ".join(parts))
