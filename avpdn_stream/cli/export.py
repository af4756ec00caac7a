"""`avpdn-stream export`"""

import logging
from pathlib import Path

import click

from avpdn_stream.cli.options import PATH, feed_option, setting_options, threshold_option
from avpdn_stream.cli.share import share
from avpdn_stream.cli.signals import Signals
from avpdn_stream.core.errors import UsageError

log = logging.getLogger(__name__)


@click.command()
@click.argument("stored", metavar="[boxes.jsonl|WEIGHTS]", type=PATH, required=False)
@click.option(
    "--format",
    "kind",
    required=True,
    type=click.Choice(["coco", "yolo", "mot", "csv", "onnx"], case_sensitive=False),
    help="onnx takes weights, by default the shipped ones. The others take results.",
)
@click.option("--out", required=True, type=PATH, help="The file to write; for yolo, a new folder.")
@feed_option
@threshold_option
@setting_options("overwrite")
def export(
    stored: Path | None,
    kind: str,
    out: Path,
    feed: str | None,
    threshold: float | None,
    overwrite: bool | None,
) -> None:
    """Convert results for annotation tools and spreadsheets, or weights to ONNX."""
    from avpdn_stream.results.exports import export_results, export_weights

    Signals()
    if kind == "onnx":
        if feed or threshold:
            raise UsageError("--feed and --threshold are for results, not weights")
        export_weights(stored, out, overwrite=bool(overwrite))
    elif stored is None:
        raise UsageError("give the results to export, such as boxes.jsonl")
    else:
        export_results(stored, kind, out, feed, threshold, overwrite=bool(overwrite))
    log.info("wrote %s", out)


COMMANDS = [export, share]
