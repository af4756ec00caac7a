"""Scores finished weights on a recipe's test sets as `eval` would, and compares ablation rows."""

import math
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from avpdn_stream.core.errors import AvpdnError, UsageError
from avpdn_stream.core.tables import aligned
from avpdn_stream.datasets.opening import open_data_set
from avpdn_stream.evaluation.origin import Origin
from avpdn_stream.evaluation.reporting import ROWS, figure
from avpdn_stream.evaluation.scoring import Evaluation, Truth, evaluate
from avpdn_stream.settings import Settings
from avpdn_stream.training.data import open_share
from avpdn_stream.training.recipe import Recipe


def read_test_sets(recipe: Recipe, root: Path) -> list[Truth]:
    """Before training, so that a fault in them costs no hours."""
    if recipe.test and not find_spec("av"):
        raise AvpdnError("scoring a recipe's [[test]] needs PyAV, which is not installed")
    trained, truths = {(root / share.folder).resolve(): share for share in recipe.data}, []
    for test in recipe.test:
        share = trained.get((root / test.folder).resolve())
        if share and test.split in ("train", "all"):
            raise UsageError(f"the recipe would test on frames of {test.folder} that it trains on")
        data = (
            open_share(root, share)
            if share
            else open_data_set(root / test.folder, polyp_free=test.polyp_free)
        )
        truths.append(Truth(data, test.split, skip_broken=recipe.skip_broken))
    return truths


def score_weights(
    weights: Path, truths: list[Truth], recipe: Recipe, device: str
) -> tuple[list[Evaluation], Origin]:
    from avpdn_stream.evaluation.detecting import Detecting

    # In full precision on the CPU, where some runs would get INT8 ranges and others not.
    precision = "fp32" if device == "cpu" else "auto"
    origin = Detecting(Settings(weights=weights, device=device, precision=precision))
    return [evaluate(truth, origin, any_class=recipe.any_class) for truth in truths], origin


_SWITCH_OF = {
    "cs": "channel_shuffle",
    "dsa": "dense_attention",
    "ssa": "sparse_attention",
    "saci": "saci",
}


def recipe_for(row: str, recipe: Recipe) -> Recipe:
    """`row` is none, all, or parts joined by +."""
    switches = {name: row == "all" or part in row.split("+") for part, name in _SWITCH_OF.items()}
    return replace(recipe, architecture=replace(recipe.architecture, **switches))  # type: ignore[arg-type]


def compare(rows: dict[str, list[Evaluation]]) -> str:
    """A table for each test set. A gain's interval comes from the same draws for both rows."""
    keys, tables = ("ap50", "precision", "recall", "f1"), []
    for evaluations in zip(*rows.values(), strict=True):
        first = evaluations[0]
        lines = [
            [first.name, *(ROWS[key][0] for key in keys), f"AP50 less that of {next(iter(rows))}"]
        ]
        for row, each in zip(rows, evaluations, strict=True):
            cells = [figure(each.values[key], each.draws.get(key), ".3f") for key in keys]
            gain = math.nan if each is first else each.values["ap50"] - first.values["ap50"]
            draws = each.draws["ap50"] - first.draws["ap50"] if each.draws else None
            lines.append([row, *cells, figure(gain, draws, "+.3f")])
        tables.append(aligned(lines))
    return "\n\n".join(tables)
