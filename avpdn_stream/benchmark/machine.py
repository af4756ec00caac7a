"""The hardware and the versions that figures hold for."""

import platform
import re
from pathlib import Path
from typing import Any

from avpdn_stream.core.cache import PACKAGES, versions
from avpdn_stream.core.devices import usable_cores


def describe_machine(device: str = "cpu") -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    gpu = None
    if device != "cpu":
        import torch

        gpu = torch.cuda.get_device_name(device)
    return {
        "processor": name[1] if name else platform.processor(),
        "cores": usable_cores(),
        "gpu": gpu,
        "system": platform.platform(),
        "versions": {"python": platform.python_version()} | versions(*PACKAGES),
    }


def wait_for(device: str) -> None:
    if device != "cpu":
        import torch

        torch.cuda.synchronize(device)
