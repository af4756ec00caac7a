"""The cores and the GPU that a run may use, and the checks that run once on each GPU."""

import ctypes
import os
import platform
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from avpdn_stream.core.cache import cached, versions
from avpdn_stream.core.errors import AvpdnError

CORES_VARIABLE = "AVPDN_CORES"


def usable_cores() -> int:
    if (share := os.environ.get(CORES_VARIABLE, "")).isdecimal():
        return max(1, int(share))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Device(NamedTuple):
    name: str  # "cpu" or "cuda:N"
    why_not_gpu: str | None = None


def choose_device(request: str) -> Device:
    if request == "cpu":
        return Device("cpu")
    index = int(request.partition(":")[2] or 0)
    obstacle = _gpu_obstacle(index)
    if obstacle and request != "auto":
        raise AvpdnError(f"--device {request} needs a GPU, but {obstacle}")
    return Device("cpu", obstacle) if obstacle else Device(f"cuda:{index}")


def _gpu_obstacle(index: int) -> str | None:
    # Ask for the driver first: importing torch only to hear "no" would cost seconds.
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed"
    import torch

    if not torch.version.cuda:
        return f"torch {torch.__version__} is built without CUDA"
    driver.cuDriverGetVersion(ctypes.pointer(version := ctypes.c_int()))
    if 0 < (has := version.value // 1000) < (needs := int(torch.version.cuda.split(".")[0])):
        update = {12: "driver 525", 13: "driver 580"}.get(needs, f"a driver for CUDA {needs}")
        return (
            f"the NVIDIA driver is too old: it runs CUDA {has}, and torch {torch.__version__} "
            f"needs CUDA {needs}; install {update} or later"
        )
    if not torch.cuda.is_available():
        return f"torch {torch.__version__} finds no CUDA device that it can use"
    if index >= torch.cuda.device_count():
        return f"the last one here is cuda:{torch.cuda.device_count() - 1}"
    return None


def why_missing(title: str, distribution: str) -> str | None:
    """This is for DALI and Ray, which have no build for Python 3.15."""
    if versions(distribution):
        return None
    if sys.version_info >= (3, 15):
        return f"{title} is missing: it has no build for this Python, but Python 3.14 has it"
    return f"{title} is missing: {distribution} is not installed"


def describe_device(device: str) -> str:
    if device == "cpu":
        return f"{platform.machine()}, usable cores: {usable_cores()}"
    import torch

    card = torch.cuda.get_device_properties(device)
    return f"{card.name} {card.uuid}"


def passes_once(check: Callable[[], None], device: str, *subject: str) -> None:
    """Runs a check that raises on failure, unless it has passed on this card with this software."""

    def run(marker: Path) -> None:
        check()
        marker.touch()

    software = versions("torch", "triton", "av", "nvidia-dali-cuda130")
    cached("checked.ok", (subject, describe_device(device), software), run)
