"""What a killed run needs to go on exactly as it would have, as a safetensors file."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.files import replacing
from avpdn_stream.core.tables import write_table
from avpdn_stream.evaluation.plotting import panels
from avpdn_stream.training.outputs import checkpoint_of, curve_files


@dataclass
class Progress:
    plan: dict[str, Any]  # the recipe and the data, which must not change on the way
    replaces: bool = False  # The output existed before the run, and must last until its end.
    step: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # since the last row of the history
    history: list[dict[str, float]] = field(default_factory=list)


def save_checkpoint(out: Path, progress: Progress, state: dict[str, Tensor]) -> None:
    with replacing(checkpoint_of(out)) as draft:
        draft.write_bytes(save(state, {"progress": json.dumps(asdict(progress))}))


def load_checkpoint(
    out: Path, plan: dict[str, Any], *, overwrite: bool
) -> tuple[Progress, dict[str, Tensor] | None]:
    path, plan = checkpoint_of(out), json.loads(json.dumps(plan))
    if not path.exists():
        return Progress(plan, out.exists()), None
    try:
        with safe_open(path, "pt") as file:
            progress = Progress(**json.loads(file.metadata()["progress"]))
        if progress.plan == plan:
            return progress, load_file(path)
        changed = (key for key in plan | progress.plan if plan.get(key) != progress.plan.get(key))
        why = f"is from a run with other {', '.join(changed)}"
    except (SafetensorError, KeyError, TypeError, ValueError):
        why = "is not a readable checkpoint"
    if not overwrite:
        raise UsageError(f"{path}: {why}; give --overwrite to start again")
    return Progress(plan, out.exists()), None


def write_curves(out: Path, history: list[dict[str, float]]) -> None:
    table, plot = curve_files(out)
    with replacing(table) as draft:
        write_table(draft, list(history[0]), [list(row.values()) for row in history])
    with panels(plot, 2) as both:
        for axes, key, title in zip(
            both, ("loss", "ap50"), ("loss", "validation AP50"), strict=True
        ):
            axes.plot([row["step"] for row in history], [row[key] for row in history], ".-")
            axes.set(xlabel="step", ylabel=title)
