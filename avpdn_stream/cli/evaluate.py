"""`avpdn-stream eval`"""

import json
import logging
from pathlib import Path
from typing import Any

import click

from avpdn_stream.cli.options import PATH, given, setting_options, skip_broken_option
from avpdn_stream.cli.signals import Signals
from avpdn_stream.core.errors import UsageError
from avpdn_stream.settings import Settings

_OF_A_MODEL = ("weights", "device", "engine", "precision", "decoder", "roi")

log = logging.getLogger(__name__)


@click.command("eval")
@click.argument("paths", metavar="DATA...", type=PATH, nargs=-1, required=True)
@click.option(
    "--split",
    type=click.Choice(["train", "val", "test", "all"]),
    help="[default: val, else test, else all of a data set without splits]",
)
@click.option("--resplit", metavar="TRAIN:TEST:VAL", help="Cut by sequence afresh, such as 7:2:1.")
@click.option(
    "--results",
    type=PATH,
    multiple=True,
    help="Score this boxes.jsonl, or a folder of them, in place of a model. Repeatable.",
)
@click.option(
    "--written-at",
    type=click.FloatRange(0, 1),
    metavar="SCORE",
    help="The threshold of results that have no run file.",
)
@click.option(
    "--out", type=PATH, help="A folder for JSON and plots; - for JSON on standard output."
)
@click.option(
    "--false-alerts",
    type=click.FloatRange(min=0),
    metavar="PER_MINUTE",
    help="Find the alert threshold that keeps to this rate.",
)
@click.option(
    "--worst",
    type=click.IntRange(0, 1000),
    default=0,
    metavar="N",
    help="Write errors.html, with pictures of the N worst false boxes and misses.",
)
@click.option("--any-class", is_flag=True, help="Score every class as a polyp.")
@click.option("--polyp-free", is_flag=True, help="Pictures with no label file show no polyp.")
@skip_broken_option
@setting_options(
    "threshold", "alert_threshold", "confirm_s", "hold_s", "fps", *_OF_A_MODEL, "overwrite"
)
def evaluate(
    paths: tuple[Path, ...],
    split: str | None,
    resplit: str | None,
    results: tuple[Path, ...],
    written_at: float | None,
    out: Path | None,
    false_alerts: float | None,
    worst: int,
    any_class: bool,
    polyp_free: bool,
    skip_broken: bool,
    **flags: Any,
) -> None:
    """Score weights, or stored results, on labelled data.

    DATA is a data set's folder, a COCO or CVAT file, a YOLO data.yaml, or a video beside its boxes.
    """
    from avpdn_stream.core.files import check_outputs
    from avpdn_stream.datasets import splits
    from avpdn_stream.datasets.opening import open_data_set
    from avpdn_stream.evaluation import reporting, scoring
    from avpdn_stream.evaluation.outputs import output_files, write_outputs

    Signals()
    flags, folder = given(flags), None if str(out) == "-" else out
    if results and (wrong := [name for name in _OF_A_MODEL if name in flags]):
        raise UsageError(f"--{wrong[0]} is for running a model, not for --results")
    if worst and folder is None:
        raise UsageError("--worst needs --out FOLDER")
    check_outputs(output_files(folder) if folder else (), overwrite=bool(flags.get("overwrite")))
    truths = []
    for path in paths:
        data = open_data_set(path, polyp_free=polyp_free)
        if resplit:
            splits.resplit(data, resplit)
        wanted = split or (resplit and "test")
        truths.append(scoring.Truth(data, wanted, fps=flags.get("fps"), skip_broken=skip_broken))
    if false_alerts is not None and not any(c.timed for each in truths for c in each.clips):
        raise UsageError("--false-alerts needs video; --fps makes one of each sequence of images")

    if results:
        from avpdn_stream.evaluation.origin import Stored

        origin: Any = Stored(results, flags, written_at)
    else:
        from avpdn_stream.evaluation.detecting import Detecting

        origin = Detecting(Settings(**flags))
        log.info("%s", origin.detector.describe())
    done = [scoring.evaluate(each, origin, any_class=any_class, worst=worst) for each in truths]
    scoring.add_recall_at_false_frames(done, origin)
    if str(out) == "-":
        click.echo(json.dumps(reporting.as_document(done, origin, false_alerts), indent=2))
        return
    click.echo(reporting.as_table(done, origin, false_alerts))
    if folder:
        write_outputs(folder, done, origin, false_alerts)
        log.info("wrote %s", folder)
