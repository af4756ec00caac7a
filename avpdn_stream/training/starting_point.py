"""What `init` means for a recipe. Imports no torch, so that a wrong one is refused at once."""

from dataclasses import replace
from pathlib import Path

from avpdn_stream.model.weights import Weights
from avpdn_stream.resources import DEFAULT_WEIGHTS
from avpdn_stream.training.recipe import Recipe, load_architecture


def init_paths(recipe: Recipe) -> list[Path]:
    return [DEFAULT_WEIGHTS if n == "shipped" else Path(n).expanduser() for n in recipe.init]


def is_rtdetr(path: Path) -> bool:
    beside_config = path.name == "model.safetensors" and path.with_name("config.json").is_file()
    return path.is_dir() or beside_config


def with_init(recipe: Recipe, *, free: bool) -> Recipe:
    """A `free` recipe takes its architecture from the weights, or the paper's for RT-DETR."""
    if not recipe.init:
        return recipe
    architecture, *_ = (  # each is opened, so that a wrong one is refused now
        load_architecture("avpdn-r50") if is_rtdetr(path) else Weights.open(path).info.architecture
        for path in init_paths(recipe)
    )
    if not free or architecture == recipe.architecture:
        return recipe
    same_backbone = architecture.backbone == recipe.architecture.backbone
    return replace(recipe, architecture=architecture, frozen=recipe.frozen if same_backbone else ())
