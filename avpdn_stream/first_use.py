"""Checks of the GPU path that run on first use on a machine."""

from collections.abc import Callable
from pathlib import Path

from avpdn_stream.cache import cached, versions


def passes_once(check: Callable[[], None], device: str, *subject: str) -> None:
    """Runs a check that raises on failure, unless it has passed on this card with this software."""

    def run(marker: Path) -> None:
        check()
        marker.touch()

    software = versions("torch", "triton", "av", "nvidia-dali-cuda130")
    cached("checked.ok", (subject, _describe_card(device), software), run)


def _describe_card(device: str) -> str:
    if device == "cpu":
        return device
    import torch

    card = torch.cuda.get_device_properties(device)
    return f"{card.name} {card.uuid}"
