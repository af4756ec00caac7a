"""A training recipe, read from TOML, and the weights that it starts from."""

import math
import tomllib
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ConfigDict, Field, StrictBool, ValidationError
from pydantic.dataclasses import dataclass

from avpdn_stream.core.errors import UsageError
from avpdn_stream.core.installation import PRESETS, RECIPES, find_weights
from avpdn_stream.model.architecture import Architecture
from avpdn_stream.model.weights import Weights

type Augmentation = Literal[
    "mosaic", "paste", "flat", "pinch", "bend", "polyp-free crop", "procedure",
    "palette", "light", "colour", "blur", "compression",
]  # fmt: skip
type Count = Annotated[int, Field(ge=0, strict=True)]
type Amount = Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)]
type Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda v: [v] * bool(v) if isinstance(v, str) else v)
]

AUGMENTATIONS = get_args(Augmentation.__value__)
_NO_OTHER_KEYS = ConfigDict(extra="forbid")


@dataclass(frozen=True, kw_only=True, config=_NO_OTHER_KEYS)
class DataShare:
    folder: str = "."  # It lies below the data root.
    share: Amount = 1.0  # Of the pictures drawn, relative to the other data sets.
    resplit: str = ""  # A ratio train:test:val, which replaces the data set's own splits.
    polyp_free: StrictBool = False  # Its pictures have no labels because they show no polyp.
    scene: Literal["inside", "outside"] = "inside"  # Pictures from outside need no labels.


@dataclass(frozen=True, kw_only=True, config=_NO_OTHER_KEYS)
class ScoredSet:
    folder: str = "."
    split: str = "test"
    polyp_free: StrictBool = False


@dataclass(frozen=True, kw_only=True, config=_NO_OTHER_KEYS)
class Recipe:
    """docs/training.md explains each key."""

    architecture: Architecture
    data: tuple[DataShare, ...] = (DataShare(),)
    validation: tuple[ScoredSet, ...] = ()
    test: tuple[ScoredSet, ...] = ()
    steps: Count = 0
    epochs: Amount = 0
    terms: str = ""
    init: Names = ()
    imagenet_backbone: StrictBool = True
    frozen: Names = ()
    frozen_norms: StrictBool = False
    keep_start: tuple[Annotated[Amount, Field(lt=1)], ...] = ()
    mix_styles: Names = ()
    any_class: StrictBool = False
    skip_broken: StrictBool = False
    without: tuple[Augmentation, ...] = ()
    seed: Count = 0
    held_back: Annotated[Amount, Field(gt=0, lt=1)] = 0.08
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    batch_size: Annotated[Count, Field(gt=0)] = 8
    learning_rate: Amount = 5e-4
    backbone_learning_rate: Amount = 3e-4
    weight_decay: Amount = 0.05
    warmup_steps: Count = 200
    gradient_clip: Amount = 0.1
    ema_decay: Amount = 0.999
    denoising_queries: Count = 20
    l1_weight: Amount = 5.0
    giou_weight: Amount = 2.0
    mask_weight: Amount = 2.0
    hard_negative_weight: Amount = 0.0
    iou_power: Amount = 1.0
    teacher_weight: Amount = 0.0
    distil_from: str = ""
    distillation_weight: Amount = 5.0

    def __post_init__(self) -> None:
        if not any(entry.share and entry.scene == "inside" for entry in self.data):
            raise ValueError("it names no data")
        if bool(self.steps) == bool(self.epochs):
            raise ValueError("it needs either steps or epochs")

    @property
    def sample_side(self) -> int:
        """Larger than the input where the sources allow, so that crops keep their detail."""
        return max(384, self.architecture.input_size)

    @property
    def learns_scene(self) -> bool:
        return any(share.scene == "outside" and share.share for share in self.data)

    def steps_for(self, frames: int) -> int:
        return self.steps or math.ceil(self.epochs * frames / self.batch_size)


def load_architecture(preset: str, **changes: Any) -> Architecture:
    return Architecture(**_read(preset, PRESETS) | changes)


def load_recipe(name_or_path: str) -> Recipe:
    try:
        keys = _read(name_or_path, RECIPES)
        keys["architecture"] = {
            **_read(keys.pop("preset"), PRESETS),
            **keys.get("architecture", {}),
        }
        return Recipe(**keys)
    except KeyError as error:
        cause = f"{error} is missing"
    except ValidationError as error:
        first = error.errors()[0]
        unknown = first["type"] == "unexpected_keyword_argument"
        what = "is no key of a recipe" if unknown else first["msg"].removeprefix("Value error, ")
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), what]))
    except (TypeError, ValueError) as error:
        cause = str(error)
    raise UsageError(f"recipe {name_or_path}: {cause}")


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
    if not free:
        return recipe
    if any(map(is_rtdetr, init_paths(recipe))):  # It knows no polyps, so there is nothing to keep.
        recipe = replace(recipe, frozen=(), frozen_norms=False, keep_start=())
    return replace(recipe, architecture=architecture)
