"""`avpdn-stream bench`"""

from pathlib import Path
from typing import Any

import click

from avpdn_stream.cli.options import PATH, given, setting_options
from avpdn_stream.cli.signals import Signals
from avpdn_stream.core.errors import UsageError
from avpdn_stream.settings import Settings

_COUNT = click.IntRange(1, 64)


@click.command()
@click.argument("source", required=False)
@click.option(
    "--out", type=PATH, help="A folder for JSON and a plot; - for JSON on standard output."
)
@click.option(
    "--preset", metavar="NAME", help="Time an architecture, such as avpdn-r50, with random weights."
)
@click.option(
    "--batch",
    "batches",
    type=_COUNT,
    multiple=True,
    help="A batch size for the model alone. Repeatable. [default: 1, 4, 16; up to 64 on a GPU]",
)
@click.option(
    "--feeds",
    type=_COUNT,
    multiple=True,
    default=(1, 2, 4),
    show_default=True,
    help="A number of files at once. Repeatable.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0.01, 3600),
    default=2.0,
    show_default=True,
    help="The length of one timing.",
)
@click.option(
    "--repeats",
    type=click.IntRange(1, 1000),
    default=3,
    show_default=True,
    help="Timings for each figure.",
)
@click.option("--model-only", is_flag=True, help="Leave out everything that needs video.")
@setting_options("weights", "device", "engine", "precision", "decoder", "overwrite")
def bench(source: str | None, out: Path | None, overwrite: bool | None, **options: Any) -> None:
    """Measure decoding, the model and the whole pipeline on this machine.

    SOURCE is a video file or a folder of images. Without one, a 1080p clip is generated.
    """
    from avpdn_stream.benchmark import reporting
    from avpdn_stream.benchmark.measuring import Plan, measure
    from avpdn_stream.core.files import check_outputs
    from avpdn_stream.core.urls import is_url

    Signals()
    if source and is_url(source):
        raise UsageError("bench takes a recording, which it also plays as live feeds; not a URL")
    if options["preset"] and options["weights"]:
        raise UsageError("give --preset or --weights, not both")
    files = reporting.output_files(out) if out and str(out) != "-" else ()
    for path in files:
        check_outputs([path], overwrite=bool(overwrite))
    planned = {name: options.pop(name) for name in Plan.__dataclass_fields__ if name in options}
    plan = Plan(source=Path(source) if source else None, **planned)
    replacing = any(path.exists() for path in files)  # Then no figure is saved before the last.
    for report in measure(plan, Settings(**given(options))):
        if files and not replacing:
            reporting.write_json(files[0], report)
    click.echo(reporting.as_json(report) if str(out) == "-" else reporting.as_table(report))
    if files:
        reporting.write_plot(files[1], report)
        reporting.write_json(files[0], report)
