"""The files of a run, and what they must not replace."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from avpdn_stream.errors import UsageError
from avpdn_stream.files import check_folder, check_output, replacing
from avpdn_stream.training.recipe import Recipe
from avpdn_stream.training.starting_point import init_paths


def _beside(out: Path, ending: str) -> Path:
    return out.with_name(out.name.removesuffix(".safetensors") + ending)


def checkpoint_of(out: Path) -> Path:
    return _beside(out, ".checkpoint")


def curve_files(out: Path) -> tuple[Path, Path]:
    return _beside(out, ".curves.csv"), _beside(out, ".curves.png")


def check_outputs(out: Path, recipe: Recipe, *, overwrite: bool) -> None:
    if out.suffix == ".checkpoint" or str(out) == "-" or not out.name:
        raise UsageError(f"{out}: --out must be a file such as weights.safetensors")
    if out.exists() and any(map(out.samefile, init_paths(recipe))):
        raise UsageError(f"{out}: is what the run starts from, so it cannot be its output")
    for path in (out, *curve_files(out)):
        check_output(path, overwrite=overwrite or checkpoint_of(out).exists())


def claim_folder(
    folder: Path, rows: Sequence[str], plan: dict[str, Any], *, overwrite: bool
) -> None:
    """For an ablation: rows that another recipe left there would pass for this one's."""
    note, text = folder / "recipe.json", json.dumps(plan, indent=2) + "\n"
    check_folder(note)
    if note.is_file() and note.read_text() == text:
        return
    from avpdn_stream.evaluation.outputs import output_files

    files = [
        path for row in rows for path in (*curve_files(folder / row), *output_files(folder / row))
    ]
    files += [folder / f"{row}.safetensors" for row in rows]
    for path in (note, *files):
        if path.exists() and not overwrite:
            raise UsageError(f"{path}: is from another recipe or other data; give --overwrite")
    for path in files:
        path.unlink(missing_ok=True)
    with replacing(note) as draft:
        draft.write_text(text)
