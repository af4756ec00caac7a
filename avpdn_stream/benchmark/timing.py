"""Times repeated steps, the model alone and a whole run, and describes the machine."""

import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np

from avpdn_stream.core.cache import PACKAGES, versions
from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.engine.base import Engine
from avpdn_stream.video.synthetic import sample_pictures

WARM_UP = 0.25  # This share of a measurement's length is spent before it.


class Spread(NamedTuple):
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Spread":
        return cls(float(np.median(values)), float(min(values)), float(max(values)))

    def __format__(self, style: str) -> str:
        return f"{self.median:{style}} ({self.low:{style}} to {self.high:{style}})"


def delays_ms(seconds: Sequence[float]) -> dict[str, float]:
    return {f"p{n}": round(1000 * float(np.percentile(seconds, n)), 2) for n in (50, 95, 99)}


def rate(steps: Iterator[object], seconds: float, finish: Callable[[], object] = bool) -> float:
    """Returns the steps a second, once warm. `finish` waits for work that the steps only queued."""

    def take(length_s: float) -> float:
        began, count = time.perf_counter(), 0
        while count < 2 or time.perf_counter() - began < length_s:
            next(steps)
            count += 1
        finish()
        return count / (time.perf_counter() - began)

    next(steps)
    take(WARM_UP * seconds)
    return take(seconds)


def time_model(
    engine: Engine, side: int, batch: int, seconds: float, repeats: int
) -> dict[str, Any]:
    """Measures frames/s with every lane busy, and the delay of a call with the engine to itself.

    A call returns its boxes to the host, so it has waited for the GPU.
    """
    pictures: list[Any] = (sample_pictures(side) * batch)[:batch]
    if engine.device != "cpu":
        import torch

        pictures = [torch.as_tensor(picture, device=engine.device) for picture in pictures]

    def calls() -> Iterator[float]:
        while True:
            began = time.perf_counter()
            engine(pictures)
            yield time.perf_counter() - began

    with ThreadPoolExecutor(engine.lanes) as lanes:
        rates = [
            batch * sum(lanes.map(lambda _: rate(calls(), seconds), range(engine.lanes)))
            for _ in range(repeats)
        ]
    taken: list[float] = []
    rate(map(taken.append, calls()), seconds)
    return {"batch": batch, "frames_per_s": Spread.of(rates), "delay_ms": delays_ms(taken[1:])}


class Run(NamedTuple):
    first_record_s: float
    frames_per_s: float  # This is timed from the first record to the last.
    peak_mb: float  # It is 0 where the system does not tell.


def time_run(source: Path, *flags: str, frames: int | None = None) -> Run:
    """Starts `avpdn-stream run` in a process of its own, as a user would."""
    command = [sys.executable, "-P", "-m", "avpdn_stream", "run", str(source.absolute()), "--out=-"]
    began, moments, peak_mb = time.perf_counter(), list[float](), 0.0
    with (
        TemporaryFile() as log,
        subprocess.Popen([*command, *flags], stdout=subprocess.PIPE, stderr=log) as run,
    ):
        for number, _ in enumerate(islice(run.stdout or (), frames)):
            moments.append(time.perf_counter())
            if number % 20 == 0:
                peak_mb = max(peak_mb, _peak_mb(run.pid))
        if frames and len(moments) == frames:
            run.terminate()
        elif run.wait() not in (0, 3):
            log.seek(0)
            cause = one_line(log.read()[-200:].decode(errors="replace"))
            raise AvpdnError(f"the timed run failed: {cause}")
    return Run(moments[0] - began, (len(moments) - 1) / (moments[-1] - moments[0] or 1), peak_mb)


def _peak_mb(process: int) -> float:
    """getrusage would report this process's own peak, which a child starts from."""
    with suppress(OSError):
        if peak := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()):
            return int(peak[1]) / 1024
    return 0.0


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
