"""The files of a run, and what they must not replace."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.files import check_folder, check_outputs, replacing
from avpdn_stream.training.recipe import Recipe, init_paths


def _beside(out: Path, ending: str) -> Path:
    return out.with_name(out.name.removesuffix(".safetensors") + ending)


def checkpoint_of(out: Path) -> Path:
    return _beside(out, ".checkpoint")


def draft_of(out: Path) -> Path:
    return _beside(out, ".partial.safetensors")


def stale_mark_of(out: Path) -> Path:
    """While this file exists, that row of an ablation is from an earlier recipe."""
    return _beside(out, ".stale")


def curve_files(out: Path) -> tuple[Path, Path]:
    return _beside(out, ".curves.csv"), _beside(out, ".curves.png")


def check_weights_output(out: Path, recipe: Recipe, *, overwrite: bool) -> None:
    if out.suffix == ".checkpoint" or str(out) == "-" or not out.name:
        raise UsageError(f"{out}: --out must be a file such as weights.safetensors")
    resumes = checkpoint_of(out).exists()
    check_outputs([out, *curve_files(out)], init_paths(recipe), overwrite=overwrite or resumes)


def claim_folder(
    folder: Path, rows: Sequence[str], plan: dict[str, Any], *, overwrite: bool
) -> None:
    """For an ablation: rows that another recipe left there would pass for this one's."""
    note, text = folder / "recipe.json", json.dumps(plan, indent=2) + "\n"
    check_folder(note)
    if note.is_file() and note.read_text() == text:
        return
    earlier = [path for row in rows if (path := folder / f"{row}.safetensors").exists()]
    for path in (note, *earlier):
        if path.exists() and not overwrite:
            raise UsageError(f"{path}: is from another recipe or other data; give --overwrite")
    for path in earlier:
        stale_mark_of(path).touch()
    with replacing(note) as draft:
        draft.write_text(text)
