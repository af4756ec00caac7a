"""Picks the fastest engine that gives right answers on this machine."""

import logging

from avpdn_stream.core.devices import choose_device, passes_once
from avpdn_stream.core.errors import AvpdnError, UsageError, one_line
from avpdn_stream.engine.base import Engine
from avpdn_stream.model.weights import Weights

PRECISIONS = {
    "openvino": ("bf16", "int8", "fp32"),
    "cuda-graph": ("fp16", "fp32"),
    "eager": ("fp32",),
}

log = logging.getLogger(__name__)


def choose_engine(
    weights: Weights, *, device: str, engine: str, precision: str
) -> tuple[Engine, list[str]]:
    """Returns the engine, and the reason for each faster one that was passed over."""
    if (engine, device.partition(":")[0]) in (("openvino", "cuda"), ("cuda-graph", "cpu")):
        raise UsageError(f"engine {engine} does not run on device {device}")
    if (device, engine) == ("auto", "auto") and precision in ("bf16", "int8"):
        device = "cpu"
    if device == "auto":
        device = {"openvino": "cpu", "cuda-graph": "cuda"}.get(engine, "auto")
    chosen = choose_device(device)
    fallbacks = [f"cuda: {chosen.why_not_gpu}"] if chosen.why_not_gpu else []
    if engine != "auto" or chosen.name == "cpu":
        name = "openvino" if engine == "auto" else engine
        return _build(name, weights, chosen.name, precision), fallbacks

    # Triton needs a C compiler, and some weights overflow fp16: neither should cost the GPU.
    attempts = [("cuda-graph", precision), ("cuda-graph-no-triton", precision), ("eager", "fp32")]
    for name, wanted in attempts:
        try:
            candidate = _build(name, weights, chosen.name, wanted)
            _check_once(candidate, weights)
            return candidate, fallbacks
        except UsageError:
            raise
        except Exception as error:  # CUDA, Triton and their compilers share no error type.
            fallbacks.append(f"{name}: {one_line(error)}")
            log.warning("not using %s", fallbacks[-1])
    if device != "auto":
        raise AvpdnError(f"no engine works on {chosen.name}: {fallbacks[-1]}")
    precision = "auto" if precision == "fp16" else precision
    return _build("openvino", weights, "cpu", precision), fallbacks


def _build(name: str, weights: Weights, device: str, precision: str) -> Engine:
    family = name.removesuffix("-no-triton")
    if precision not in ("auto", *PRECISIONS[family]):
        allowed = " or ".join(PRECISIONS[family])
        raise UsageError(f"engine {family} runs in {allowed}, not {precision}")
    if name == "openvino":
        from avpdn_stream.engine.cpu import OpenVinoEngine

        return OpenVinoEngine(weights, precision)
    if name == "eager":
        from avpdn_stream.engine.eager import EagerEngine

        return EagerEngine.load(weights, device)
    from avpdn_stream.engine.cuda_graph import CudaGraphEngine

    precision = "fp16" if precision == "auto" else precision
    return CudaGraphEngine(weights, device, precision, kernel=name == family)


def _check_once(engine: Engine, weights: Weights) -> None:
    def check() -> None:
        from avpdn_stream.engine.agreement import check_engine

        check_engine(engine, weights)

    passes_once(check, engine.device, engine.name, engine.precision, weights.sha256)
