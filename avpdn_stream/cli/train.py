"""`avpdn-stream train`"""

import os
from dataclasses import replace
from pathlib import Path

import click

from avpdn_stream.cli.options import setting_options


@click.command()
@click.option(
    "--data",
    required=True,
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="The folder that holds the recipe's data sets.",
)
@click.option(
    "--out",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
    help="Weights to write.",
)
@click.option(
    "--recipe", default="avpdn-lite", show_default=True, help="A shipped recipe or a TOML file."
)
@click.option("--steps", type=click.IntRange(min=1), help="Replaces the recipe's number of steps.")
@click.option("--batch-size", type=click.IntRange(min=1), help="Replaces the recipe's batch size.")
@click.option(
    "--workers",
    type=click.IntRange(min=0),
    help="Processes that prepare batches.  [default: none on the CPU, up to 12 on a GPU]",
)
@setting_options("device", "overwrite")
def train(
    data: Path,
    out: Path,
    recipe: str,
    steps: int | None,
    batch_size: int | None,
    workers: int | None,
    device: str | None,
    overwrite: bool | None,
) -> None:
    """Train a model and write a weights file that `run` takes as it is."""
    from avpdn_stream.extras import require_extra
    from avpdn_stream.files import check_output
    from avpdn_stream.training.recipe import load_recipe

    require_extra("train")
    check_output(out, overwrite=bool(overwrite))
    plan = load_recipe(recipe)
    plan = replace(plan, steps=steps or plan.steps, batch_size=batch_size or plan.batch_size)

    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # timm fetches the backbone there
    from avpdn_stream.engine.devices import choose_device
    from avpdn_stream.training import loop

    loop.train(plan, data, out, device=choose_device(device or "auto").name, workers=workers)
