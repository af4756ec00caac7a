"""`avpdn-stream export`"""

import logging
from pathlib import Path

import click

from avpdn_stream.cli.options import PATH, feed_option, setting_options, threshold_option
from avpdn_stream.cli.share import share
from avpdn_stream.cli.signals import Signals
from avpdn_stream.core.errors import UsageError

PER_SECOND = 2.0

log = logging.getLogger(__name__)


@click.command()
@click.argument("stored", metavar="[RESULTS|WEIGHTS]", type=PATH, required=False)
@click.option(
    "--format",
    "kind",
    required=True,
    type=click.Choice(["coco", "yolo", "cvat", "mot", "csv", "onnx"], case_sensitive=False),
    help="onnx takes weights, by default the shipped ones. The others take results.",
)
@click.option(
    "--out",
    required=True,
    type=PATH,
    help="The file to write. It is a new folder for yolo, for --pictures, and for a batch in any "
    "format but csv.",
)
@click.option("--pictures", is_flag=True, help="Write a data set to train on, as yolo or coco.")
@click.option(
    "--per-second",
    metavar="RATE",
    type=click.FloatRange(0, min_open=True),
    help=f"With --pictures: frames to take of each sighting.  [default: {PER_SECOND:g}]",
)
@click.option("--reviewed-only", is_flag=True, help="With --pictures: only what a doctor judged.")
@click.option(
    "--source", type=PATH, help="With --pictures: the recording, or a batch's DIR, if it has moved."
)
@feed_option
@threshold_option
@setting_options("overwrite")
def export(
    stored: Path | None,
    kind: str,
    out: Path,
    pictures: bool,
    per_second: float | None,
    reviewed_only: bool,
    source: Path | None,
    feed: str | None,
    threshold: float | None,
    overwrite: bool | None,
) -> None:
    """Convert results to labels, tables or a data set, or weights to ONNX.

    RESULTS is a file from run, or the output folder of a batch.
    """
    from avpdn_stream.results.exports.exporting import Export, Pictures, export_weights

    Signals()
    if pictures and kind not in ("yolo", "coco"):
        raise UsageError("--pictures needs --format yolo or coco")
    if not pictures and (per_second or reviewed_only or source):
        raise UsageError("--per-second, --reviewed-only and --source are for --pictures")
    if kind == "onnx":
        if feed or threshold:
            raise UsageError("--feed and --threshold are for results, not weights")
        export_weights(stored, out, overwrite=bool(overwrite))
    elif stored is None:
        raise UsageError("give the results to export, such as boxes.jsonl")
    else:
        wanted = Pictures(per_second or PER_SECOND, reviewed_only, source) if pictures else None
        Export(stored, feed, threshold).write(kind, out, wanted, overwrite=bool(overwrite))
    log.info("wrote %s", out)


COMMANDS = [export, share]
