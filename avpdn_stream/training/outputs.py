"""The files of a run, and what they must not replace."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from avpdn_stream.errors import UsageError
from avpdn_stream.files import check_folder, check_output, replacing
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.starting_point import init_path


def checkpoint_of(out: Path) -> Path:
    return out.with_suffix(".checkpoint")


def curve_files(out: Path) -> tuple[Path, Path]:
    return out.with_suffix(".curves.csv"), out.with_suffix(".curves.png")


def check_outputs(out: Path, recipe: Recipe, *, overwrite: bool) -> None:
    if out.suffix == ".checkpoint" or str(out) == "-" or not out.name:
        raise UsageError(f"{out}: --out must be a file such as weights.safetensors")
    if (
        recipe.init
        and out.exists()
        and init_path(recipe).exists()
        and out.samefile(init_path(recipe))
    ):
        raise UsageError(f"{out}: is what the run starts from, so it cannot be its output")
    for path in (out, *curve_files(out)):
        check_output(path, overwrite=overwrite or checkpoint_of(out).exists())


def claim_folder(
    folder: Path, recipe: Recipe, data: Path, weights: Sequence[Path], *, overwrite: bool
) -> None:
    """For an ablation: rows that another recipe left there would pass for this one's."""
    note = folder / "recipe.json"
    check_folder(note)
    plan = json.dumps({"root": str(data.resolve()), **asdict(recipe)}, indent=2) + "\n"
    if note.is_file() and note.read_text() == plan:
        return
    for path in (note, *weights):
        if path.exists() and not overwrite:
            raise UsageError(f"{path}: is from another recipe or other data; give --overwrite")
    for path in weights:
        path.unlink(missing_ok=True)
    with replacing(note) as draft:
        draft.write_text(plan)
