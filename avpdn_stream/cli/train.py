"""`avpdn-stream train` and `avpdn-stream ablate`"""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from avpdn_stream.cli.options import PATH, Command, given, setting_options, skip_broken_option
from avpdn_stream.cli.signals import Signals
from avpdn_stream.core.errors import UsageError
from avpdn_stream.settings import TIME

if TYPE_CHECKING:
    from avpdn_stream.training.distributed import Group
    from avpdn_stream.training.recipe import Recipe

TABLE_3 = ("none", "cs", "dsa", "ssa", "dsa+ssa", "cs+dsa+ssa", "saci", "all")

log = logging.getLogger(__name__)


def _training_options(command: Command) -> Command:
    count = click.IntRange(min=1)
    options: list[Callable[[Command], Command]] = [
        click.option(
            "--data",
            required=True,
            type=click.Path(exists=True, path_type=Path),
            help="A data set, or the folder that holds those that the recipe names.",
        ),
        click.option(
            "--init",
            metavar="shipped|WEIGHTS|FOLDER",
            multiple=True,
            help="Start from these weights, or from an RT-DETR checkpoint of transformers. "
            "Repeat it to start from their mean.",
        ),
        click.option("--steps", type=count, help="Replaces the recipe's length."),
        click.option("--epochs", type=count, help="Replaces the recipe's length."),
        click.option("--batch-size", type=count, help="Replaces the recipe's, over all processes."),
        click.option("--seed", type=click.IntRange(min=0), help="Replaces the recipe's."),
        click.option("--any-class", is_flag=True, help="Learn every class as a polyp."),
        click.option(
            "--polyp-free",
            "negatives",
            metavar="FOLDER",
            multiple=True,
            type=click.Path(exists=True, file_okay=False, path_type=Path),
            help="Also learn from this folder of pictures that show no polyp. Repeatable.",
        ),
        skip_broken_option,
        click.option(
            "--workers",
            type=click.IntRange(min=0),
            help="Processes that prepare batches.  [default: none on the CPU, up to 12 on a GPU]",
        ),
        setting_options("device", "overwrite"),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@click.option("--out", required=True, type=PATH, help="Weights to write.")
@click.option(
    "--recipe",
    help="A shipped recipe or a TOML file.  [default: fine-tune; "
    "avpdn-lite if DATA holds the data sets that it names]",
)
@click.option(
    "--time-budget",
    type=TIME.parse,
    metavar=TIME.metavar,
    help="Shorten the schedule, if need be, to end after this much training.",
)
@_training_options
def train(
    data: Path,
    out: Path,
    recipe: str | None,
    time_budget: float | None,
    workers: int | None,
    device: str | None,
    overwrite: bool | None,
    **changes: Any,
) -> None:
    """Train a model and write a weights file that `run` takes as it is.

    After a kill or Ctrl-C, the same command goes on from its checkpoint.
    """
    from avpdn_stream.training.outputs import check_weights_output

    if time_budget == 0:
        raise UsageError("--time-budget must be more than 0")
    plan = _plan(recipe, data, changes)
    check_weights_output(out, plan, overwrite=bool(overwrite))
    options: dict[str, Any] = {"workers": workers, "overwrite": bool(overwrite)}
    with _group(device) as group:
        from avpdn_stream.evaluation.reporting import as_table
        from avpdn_stream.training.testing import read_test_sets, score_weights

        truths = read_test_sets(plan, data) if group.leads else []
        _train(plan, data, out, group, budget_s=time_budget, **options)
    if truths:
        click.echo(as_table(*score_weights(out, truths, plan, group.device), None))


@click.command()
@click.option("--out", required=True, type=PATH, help="A folder for each row's weights and scores.")
@click.option("--recipe", default="paper", show_default=True, help="A recipe with a test set.")
@click.option(
    "--row", "rows", type=click.Choice(TABLE_3), multiple=True, help="Repeatable.  [default: each]"
)
@_training_options
def ablate(
    data: Path,
    out: Path,
    recipe: str,
    rows: tuple[str, ...],
    workers: int | None,
    device: str | None,
    overwrite: bool | None,
    **changes: Any,
) -> None:
    """Train and score the rows of the paper's Table 3.

    The same command goes on where an earlier one stopped.
    """
    from avpdn_stream.training.outputs import checkpoint_of, claim_folder, stale_mark_of

    plan = _plan(recipe, data, changes)
    if not plan.test:
        raise UsageError(f"recipe {recipe} has no [[test]] to score the rows on")
    options: dict[str, Any] = {"workers": workers, "overwrite": bool(overwrite)}
    weights = {row: out / f"{row}.safetensors" for row in rows or TABLE_3}
    with _group(device) as group:
        from avpdn_stream.evaluation.outputs import write_outputs
        from avpdn_stream.training.data import TrainingSet
        from avpdn_stream.training.testing import compare, read_test_sets, recipe_for, score_weights

        truths = read_test_sets(plan, data) if group.leads else []
        if group.leads:
            claim_folder(
                out, TABLE_3, TrainingSet(plan, data).plan(plan), overwrite=bool(overwrite)
            )
        for row, path in weights.items():
            unfinished = checkpoint_of(path).exists() or stale_mark_of(path).exists()
            if group.from_leader(unfinished or not path.exists()):
                log.info("row %s", row)
                _train(recipe_for(row, plan), data, path, group, int8=False, **options)
                stale_mark_of(path).unlink(missing_ok=True)
    if group.leads:
        scored = {}
        for row, path in weights.items():
            scored[row], origin = score_weights(path, truths, plan, group.device)
            write_outputs(out / row, scored[row], origin, None)
        click.echo(compare(scored))


def _plan(name: str | None, data: Path, changes: dict[str, Any]) -> "Recipe":
    from avpdn_stream.training.recipe import DataShare, load_recipe, with_init

    if name is None:
        named = (data / share.folder for share in load_recipe("avpdn-lite").data)
        name = "avpdn-lite" if all(map(Path.is_dir, named)) else "fine-tune"
    negatives = changes.pop("negatives")
    changes = {
        key: value for key, value in given(changes).items() if value is not False and value != ()
    }
    if {"steps", "epochs"} <= changes.keys():
        raise UsageError("give --steps or --epochs, not both")
    if {"steps", "epochs"} & changes.keys():
        changes = {"steps": 0, "epochs": 0} | changes
    recipe = load_recipe(name)
    share = sum(each.share for each in recipe.data) / (4 * max(1, len(negatives)))
    more = (DataShare(folder=str(p.absolute()), share=share, polyp_free=True) for p in negatives)
    return with_init(
        replace(recipe, data=(*recipe.data, *more), **changes), free=name == "fine-tune"
    )


@contextmanager
def _group(device: str | None) -> Iterator["Group"]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # timm fetches the backbone there
    from avpdn_stream.core.devices import choose_device
    from avpdn_stream.training.distributed import joined

    with joined(choose_device(device or "auto").name) as group:
        if not group.leads:
            logging.getLogger("avpdn_stream").setLevel(logging.ERROR)
        yield group


def _train(
    plan: "Recipe", data: Path, out: Path, group: "Group", *, int8: bool = True, **options: Any
) -> None:
    from avpdn_stream.training.loop import Training

    signals = Signals()
    training = Training(plan, data, out, group, **options)
    signals.on_first = lambda: None  # from here on, a step is finished and saved first
    if not training.run(stop=lambda: signals.received > 0):
        log.info("stopped at step %d; the same command goes on from there", training.progress.step)
        sys.exit(128 + (signals.received or 15))
    Signals()
    training.finish(int8=int8)
    log.info("wrote %s", out)
