"""The CPU engine: OpenVINO, with one single-picture request per lane. Imports no torch."""

import platform
from collections.abc import Sequence
from queue import SimpleQueue
from typing import Any

import numpy as np

from avpdn_stream.core.devices import usable_cores
from avpdn_stream.core.errors import AvpdnError, one_line
from avpdn_stream.core.picture import AnyPixels, on_host
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.compiling import load_compiled
from avpdn_stream.engine.quiet_openvino import openvino
from avpdn_stream.model.weights import Weights

MAX_LANES = 8  # more cores than this share the lanes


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
        compiled = load_compiled(core, weights, self.precision, settings)
        self.idle: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self.lanes):
            self.idle.put(compiled.create_infer_request())
        # OpenVINO's binding can deadlock if two threads make its very first call together.
        side = weights.info.architecture.input_size
        self([np.zeros((side, side, 3), np.uint8)])

    def __call__(self, pictures: Sequence[AnyPixels]) -> Outputs:
        request = self.idle.get()
        try:
            each = [request.infer(on_host(picture)[None]).to_tuple() for picture in pictures]
            return Outputs(*map(np.concatenate, zip(*each, strict=True)))
        except RuntimeError as error:  # NaN, used as a place to sample, is no valid row
            raise AvpdnError(f"the model failed, perhaps on NaN: {one_line(error)}") from error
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
    usable = (name for name in ("int8", "bf16", "fp32") if name not in obstacles)
    return next(usable) if request == "auto" else request
