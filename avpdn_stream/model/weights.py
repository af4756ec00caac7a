"""The weights file: safetensors whose metadata is enough to run them.

Reading the metadata imports no torch, which is what makes a warm start on the CPU quick.
"""

import hashlib
import json
import stat
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open

from avpdn_stream.core.errors import AvpdnError
from avpdn_stream.model.architecture import Architecture

# Format 2 had no checksum and no scene head. Format 1 also lacked int8_scales and trained_on.
FORMAT_VERSION = 3
CHECKSUM = "tensors_sha256"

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


def tensors_checksum(content: bytes) -> str:
    """The SHA-256 of all that follows the header of a safetensors file."""
    start = 8 + int.from_bytes(content[:8], "little")
    return hashlib.sha256(memoryview(content)[start:]).hexdigest()


def _is_intact(content: bytes, metadata: dict[str, str]) -> bool:
    if CHECKSUM in metadata:
        return json.loads(metadata[CHECKSUM]) == tensors_checksum(content)
    # A file from before the checksum ends in a batch norm's gains, which are never all zero.
    return not content.endswith(bytes(64))


@dataclass(frozen=True)
class Weights:
    path: Path
    info: ModelInfo
    sha256: str

    @classmethod
    def open(cls, path: Path) -> "Weights":
        try:
            if not stat.S_ISREG(path.stat().st_mode):
                raise ValueError("it is not a file")
            with safe_open(path, "numpy") as tensors:
                metadata = tensors.metadata() or {}
            info, content = ModelInfo.from_metadata(metadata), path.read_bytes()
            if not _is_intact(content, metadata):
                raise ValueError("it is damaged, as by a copy that stopped; copy it again")
            return cls(path, info, hashlib.sha256(content).hexdigest())
        except OSError as error:
            raise AvpdnError(f"{path}: {error.strerror or error}") from error
        except KeyError as error:
            raise AvpdnError(f"{path}: not AVPDN weights: no {error} in its metadata") from error
        except (SafetensorError, TypeError, ValueError) as error:
            raise AvpdnError(f"{path}: not usable as AVPDN weights: {error}") from error
