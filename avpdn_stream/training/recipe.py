"""A training recipe, read from TOML."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from avpdn_stream.errors import UsageError
from avpdn_stream.model.architecture import Architecture
from avpdn_stream.resources import PRESETS, RECIPES

_ALLOWED: dict[Any, Any] = {int: int, float: int | float, bool: bool, str: str}


@dataclass(frozen=True, kw_only=True)
class DataShare:
    folder: str  # below the data root
    share: float = 1.0  # of the pictures drawn, relative to the other data sets


@dataclass(frozen=True, kw_only=True)
class Recipe:
    architecture: Architecture
    data: tuple[DataShare, ...]
    steps: int
    terms: str = ""  # of use, stored in the weights
    imagenet_backbone: bool = True
    frozen: Sequence[str] = ()  # names of modules that keep their starting weights
    seed: int = 0
    held_back: float = 0.08  # share of each data set, for choosing the threshold
    batch_size: int = 8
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

    def __post_init__(self) -> None:
        owners: list[Any] = [self, *self.data]
        for owner in owners:
            for each in fields(owner):
                value, allowed = getattr(owner, each.name), _ALLOWED.get(each.type, object)
                if not isinstance(value, allowed):
                    raise ValueError(f"{each.name} cannot be {value!r}")
        if not self.data:
            raise ValueError("it names no data")
        if self.steps < 1 or self.batch_size < 1:
            raise ValueError("steps and batch_size must be at least 1")
        if not 0 < self.held_back < 1:
            raise ValueError(f"held_back must be between 0 and 1, not {self.held_back}")


def load_architecture(preset: str, **changes: Any) -> Architecture:
    return Architecture(**_read(preset, PRESETS) | changes)


def load_recipe(name_or_path: str) -> Recipe:
    try:
        settings = _read(name_or_path, RECIPES)
        architecture = load_architecture(settings.pop("preset"), **settings.pop("architecture", {}))
        data = tuple(DataShare(**entry) for entry in settings.pop("data"))
        return Recipe(architecture=architecture, data=data, **settings)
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
