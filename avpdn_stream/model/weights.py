"""The weights file: safetensors whose metadata is enough to run them.

Reading the metadata imports no torch, which is what makes a warm start on the CPU quick.
"""

import hashlib
import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from avpdn_stream.errors import AvpdnError
from avpdn_stream.model.architecture import Architecture

FORMAT_VERSION = 2  # 1 had no int8_scales or trained_on

ByLayer = dict[str, list[float]]


@dataclass(frozen=True, kw_only=True)
class ModelInfo:
    architecture: Architecture
    classes: tuple[str, ...]
    mean: tuple[float, ...]  # of RGB in 0-1
    std: tuple[float, ...]
    threshold: float
    terms: str
    trained_on: tuple[str, ...] = ()  # a digest of each data set, for eval to know them by
    int8_ranges: ByLayer = field(default_factory=dict)  # its least and greatest input
    int8_scales: ByLayer = field(default_factory=dict)  # what each channel is first divided by

    def to_metadata(self) -> dict[str, str]:
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return {name: json.dumps(value) for name, value in fields.items()}

    @classmethod
    def from_metadata(cls, metadata: dict[str, str]) -> "ModelInfo":
        if (version := int(metadata["format_version"])) > FORMAT_VERSION:
            raise ValueError(f"its format version {version} needs a newer avpdn-stream")
        return cls(
            architecture=Architecture(**json.loads(metadata["architecture"])),
            classes=tuple(json.loads(metadata["classes"])),
            mean=tuple(json.loads(metadata["mean"])),
            std=tuple(json.loads(metadata["std"])),
            threshold=float(metadata["threshold"]),
            terms=json.loads(metadata["terms"]),
            trained_on=tuple(json.loads(metadata.get("trained_on", "[]"))),
            int8_ranges=json.loads(metadata.get("int8_ranges", "{}")),
            int8_scales=json.loads(metadata.get("int8_scales", "{}")),
        )


@dataclass(frozen=True)
class Weights:
    path: Path
    info: ModelInfo
    sha256: str

    @classmethod
    def open(cls, path: Path) -> "Weights":
        try:
            with path.open("rb") as file, safe_open(path, "numpy") as tensors:
                info = ModelInfo.from_metadata(tensors.metadata() or {})
                return cls(path, info, hashlib.file_digest(file, "sha256").hexdigest())
        except OSError as error:
            raise AvpdnError(f"{path}: {error.strerror or error}") from error
        except KeyError as error:
            raise AvpdnError(f"{path}: not AVPDN weights: no {error} in its metadata") from error
        except (SafetensorError, TypeError, ValueError) as error:
            raise AvpdnError(f"{path}: not usable as AVPDN weights: {error}") from error
