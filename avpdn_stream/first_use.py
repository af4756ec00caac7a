"""Checks of the GPU path that run on first use on a machine."""

from collections.abc import Callable
from pathlib import Path

from avpdn_stream.cache import cached, versions
from avpdn_stream.engine.devices import describe_device


def passes_once(check: Callable[[], None], device: str, *subject: str) -> None:
    """Runs a check that raises on failure, unless it has passed on this card with this software."""

    def run(marker: Path) -> None:
        check()
        marker.touch()

    software = versions("torch", "triton", "av", "nvidia-dali-cuda130")
    cached("checked.ok", (subject, describe_device(device), software), run)
