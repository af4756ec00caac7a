"""The paper's Table 3: one recipe, trained with each part of the AFE block on or off."""

import math
from dataclasses import replace

from avpdn_stream.evaluation.reporting import ROWS, figure
from avpdn_stream.evaluation.scoring import Evaluation
from avpdn_stream.tables import aligned
from avpdn_stream.training.recipe import Recipe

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
