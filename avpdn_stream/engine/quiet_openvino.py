"""OpenVINO without its telemetry. Import it from here and nowhere else."""

import sys

# `import openvino` sends a usage event, unless this package is missing: then it uses a stub.
sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]

import openvino  # noqa: E402

__all__ = ["openvino"]
