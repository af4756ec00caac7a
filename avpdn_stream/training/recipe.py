"""A training recipe, read from TOML."""

import math
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.installation import PRESETS, RECIPES, find_weights
from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.weights import Weights

AUGMENTATIONS = (
    *("mosaic", "paste", "flat", "pinch", "bend", "polyp-free crop", "procedure"),
    *("palette", "light", "colour", "blur", "compression"),
)
PRECISIONS = ("auto", "fp32", "bf16", "fp16")
_ALLOWED: dict[Any, Any] = {int: int, float: int | float, bool: bool, str: str}


@dataclass(frozen=True, kw_only=True)
class DataShare:
    folder: str = "."  # below the data root
    share: float = 1.0  # of the pictures drawn, relative to the other data sets
    resplit: str = ""  # train:test:val, in place of the data set's own splits
    scene: str = "inside"  # "outside" for pictures of the room, which need no labels


@dataclass(frozen=True, kw_only=True)
class TestSet:
    """Scored once training is over."""

    folder: str = "."
    split: str = "test"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    architecture: Architecture
    data: tuple[DataShare, ...]
    test: tuple[TestSet, ...] = ()
    validation: tuple[TestSet, ...] = ()  # scored with the held-back part of `data`
    steps: int = 0
    epochs: float = 0  # in place of steps
    terms: str = ""  # of use, stored in the weights
    init: Sequence[str] = ()  # weights, "shipped" or an RT-DETR checkpoint; several are averaged
    imagenet_backbone: bool = True
    frozen: Sequence[str] = ()  # modules that keep their starting weights; * matches anything
    mix_styles: Sequence[str] = ()  # modules whose output MixStyle changes
    any_class: bool = False
    skip_broken: bool = False
    without: Sequence[str] = ()  # augmentations
    seed: int = 0
    held_back: float = 0.08  # share of each data set, for choosing the threshold
    precision: str = "auto"
    batch_size: int = 8  # over all processes
    learning_rate: float = 5e-4
    backbone_learning_rate: float = 3e-4
    weight_decay: float = 0.05
    warmup_steps: int = 200
    gradient_clip: float = 0.1
    ema_decay: float = 0.999
    denoising_queries: int = 20
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    mask_weight: float = 2.0
    teacher_weight: float = 0.0  # of the distillation from DINOv2
    distil_from: str = ""  # AVPDN weights, by name or path
    distillation_weight: float = 5.0
    hard_negative_weight: float = 0.0
    iou_power: float = 1.0  # A matched query learns its IoU, to this power, as its score.

    def __post_init__(self) -> None:
        owners: list[Any] = [self, *self.data, *self.test]
        for owner in owners:
            for each in fields(owner):
                if not _fits(value := getattr(owner, each.name), each.type):
                    raise ValueError(f"{each.name} cannot be {value!r}")
        if not any(entry.share for entry in self.data):
            raise ValueError("it names no data")
        if bool(self.steps) == bool(self.epochs):
            raise ValueError("it needs either steps or epochs")
        if self.batch_size < 1:
            raise ValueError("batch_size must be at least 1")
        if not 0 < self.held_back < 1:
            raise ValueError(f"held_back must be between 0 and 1, not {self.held_back}")
        for values, known in ((self.without, AUGMENTATIONS), ([self.precision], PRECISIONS)):
            for value in values:
                if value not in known:
                    raise ValueError(f"{value!r} is not one of {', '.join(known)}")

    @property
    def sample_side(self) -> int:
        """Larger than the input where the sources allow, so that crops keep their detail."""
        return max(384, self.architecture.input_size)

    @property
    def learns_scene(self) -> bool:
        return any(share.scene == "outside" and share.share for share in self.data)

    def steps_for(self, frames: int) -> int:
        return self.steps or math.ceil(self.epochs * frames / self.batch_size)


def _fits(value: object, kind: object) -> bool:
    if kind == Sequence[str]:
        return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)
    negative = isinstance(value, int | float) and not 0 <= value < math.inf
    return not negative and isinstance(value, _ALLOWED.get(kind, object))


def load_architecture(preset: str, **changes: Any) -> Architecture:
    return Architecture(**_read(preset, PRESETS) | changes)


def load_recipe(name_or_path: str) -> Recipe:
    try:
        settings = _read(name_or_path, RECIPES)
        architecture = load_architecture(settings.pop("preset"), **settings.pop("architecture", {}))
        data = tuple(DataShare(**entry) for entry in settings.pop("data", [{}]))
        test = tuple(TestSet(**entry) for entry in settings.pop("test", []))
        settings["validation"] = tuple(TestSet(**e) for e in settings.pop("validation", []))
        if isinstance(init := settings.get("init"), str):
            settings["init"] = [init] if init else []
        return Recipe(architecture=architecture, data=data, test=test, **settings)
    except KeyError as error:
        raise UsageError(f"recipe {name_or_path}: {error} is missing") from error
    except (TypeError, ValueError) as error:
        raise UsageError(f"recipe {name_or_path}: {error}") from error


def _read(name_or_path: str, shipped: Path) -> dict[str, Any]:
    known = {path.stem: path for path in sorted(shipped.glob("*.toml"))}
    path = known.get(name_or_path, Path(name_or_path))
    if not path.is_file():
        raise UsageError(f"{name_or_path} is neither a file nor one of {', '.join(known)}")
    return tomllib.loads(path.read_text("utf-8-sig"))


def init_paths(recipe: Recipe) -> list[Path]:
    return list(map(find_weights, recipe.init))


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
