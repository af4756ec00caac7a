"""The CPU engine: OpenVINO, with one single-picture request per lane. Imports no torch."""

import logging
import platform
import subprocess
import sys
import zipfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import numpy as np

from avpdn_stream.cache import cached, versions
from avpdn_stream.cores import usable_cores
from avpdn_stream.engine.base import Output
from avpdn_stream.engine.quiet_openvino import openvino
from avpdn_stream.errors import AvpdnError
from avpdn_stream.model.weights import Weights
from avpdn_stream.video.picture import AnyPixels, on_host

MAX_LANES = 8  # more cores than this share the lanes
_CONVERTER = "avpdn_stream.engine.conversion"

log = logging.getLogger(__name__)


class OpenVinoEngine:
    name, device, batch_size = "openvino", "cpu", 1

    def __init__(self, weights: Weights, precision: str) -> None:
        core, cores = openvino.Core(), usable_cores()
        self.precision = _choose_precision(core, weights, precision)
        self.lanes = min(cores, MAX_LANES)
        settings = {
            "INFERENCE_PRECISION_HINT": "bf16" if self.precision == "bf16" else "f32",
            "NUM_STREAMS": self.lanes,
            "INFERENCE_NUM_THREADS": cores,
            "ENABLE_CPU_PINNING": False,  # the decoder needs these cores too
        }
        model = _read_converted(core, weights, "int8" if self.precision == "int8" else "float")
        compiled = core.compile_model(model, "CPU", settings)
        self.idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self.lanes):
            self.idle.put(compiled.create_infer_request())
        # OpenVINO's binding can deadlock if two threads make its very first call together.
        side = weights.info.architecture.input_size
        self([np.zeros((side, side, 3), np.uint8)])

    def __call__(self, pictures: Sequence[AnyPixels]) -> Output:
        request = self.idle.get()
        try:
            return np.concatenate([request.infer(on_host(p)[None])[0] for p in pictures])
        finally:
            self.idle.put(request)


def _choose_precision(core: Any, weights: Weights, request: str) -> str:
    obstacles = {}
    if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        obstacles["bf16"] = "this processor has no bf16"
    if platform.machine().lower() not in ("x86_64", "amd64"):
        obstacles["int8"] = "int8 needs an x86 processor"
    if not weights.info.int8_ranges:
        obstacles["int8"] = f"{weights.path} has no int8 ranges"
    if request in obstacles:
        raise AvpdnError(f"{obstacles[request]}; use --precision auto")
    usable = (name for name in ("bf16", "int8", "fp32") if name not in obstacles)
    return next(usable) if request == "auto" else request


def _read_converted(core: Any, weights: Weights, kind: str) -> Any:
    key = (weights.sha256, kind, versions("openvino", "timm"))
    converted = partial(cached, "openvino.zip", key, partial(_convert, weights, kind))
    try:
        return _read(core, converted())
    except zipfile.BadZipFile:  # such as after a power cut
        converted().unlink()
        return _read(core, converted())


def _read(core: Any, path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return core.read_model(archive.read("model.xml"), archive.read("model.bin"))


def _convert(weights: Weights, kind: str, out: Path) -> None:
    log.info("converting the weights for this processor, once")
    command = [sys.executable, "-P", "-m", _CONVERTER, str(weights.path.absolute()), str(out), kind]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        lines = done.stderr.strip().splitlines()
        raise AvpdnError(lines[-1] if lines else f"conversion ended with status {done.returncode}")
