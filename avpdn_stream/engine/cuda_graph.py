"""The GPU engine: normalisation, the half-precision network and box decoding in one CUDA graph."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from avpdn_stream.core.picture import AnyPixels
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.eager import stack_on
from avpdn_stream.model.attention import AdaptiveAttention
from avpdn_stream.model.fusing import fuse
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights

BATCH_SIZES = (1, 4, 16)  # one graph each; a batch takes the smallest that holds it


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    outputs: tuple[Tensor, ...]


def build_step(weights: Weights, device: str, *, half: bool, kernel: bool) -> Step:
    """Exactly what is captured."""
    step = Step(fuse(load_network(weights)), weights.info)
    if kernel:
        from avpdn_stream.model.attention_kernel import fused_mixed_attention

        for module in step.modules():
            if isinstance(module, AdaptiveAttention):
                module.attend = fused_mixed_attention
    step.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return step.to_half() if half else step


def capture(step: Step, pixels: Tensor) -> Captured:
    # Triton compiles, and cuDNN picks its algorithms, on first use: neither may be captured.
    side_stream = torch.cuda.Stream()
    side_stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side_stream):
        for _ in range(3):
            step(pixels)
    torch.cuda.current_stream().wait_stream(side_stream)
    graph = torch.cuda.CUDAGraph()
    with (
        torch.cuda.stream(side_stream),  # a failed capture does not restore the stream itself
        torch.cuda.graph(graph, stream=side_stream, capture_error_mode="thread_local"),
    ):
        outputs = step(pixels)
    return Captured(graph, pixels, outputs)


class CudaGraphEngine:
    """Build it before any decoder thread starts: their CUDA calls could break the capture."""

    batch_size = BATCH_SIZES[-1]
    lanes = 2  # one prepares its batch while the other waits for the card

    def __init__(self, weights: Weights, device: str, precision: str, *, kernel: bool) -> None:
        self.name = "cuda-graph" if kernel else "cuda-graph-no-triton"
        self.device, self.precision = device, precision
        self.step = build_step(weights, device, half=precision == "fp16", kernel=kernel)
        side = weights.info.architecture.input_size
        with torch.cuda.device(device), torch.no_grad():
            self.graphs = [
                capture(self.step, torch.zeros(n, side, side, 3, dtype=torch.uint8, device=device))
                for n in BATCH_SIZES
            ]
        self.lock = threading.Lock()

    def __call__(self, pictures: Sequence[AnyPixels]) -> Outputs:
        count = len(pictures)
        graph, pixels, outputs = next(each for each in self.graphs if len(each.pixels) >= count)
        with torch.cuda.device(self.device):
            batch = stack_on(self.device, pictures)
            with self.lock:
                pixels[:count].copy_(batch)
                graph.replay()
                results = [
                    each[:count].clone() for each in outputs
                ]  # The next replay overwrites them.
            return Outputs(*(each.cpu().numpy() for each in results))
