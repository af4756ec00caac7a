"""The GPU engine: normalisation, the half-precision network and box decoding in one CUDA graph."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from avpdn_stream.core.picture import AnyPixels
from avpdn_stream.engine.base import Outputs
from avpdn_stream.engine.eager import stack_on
from avpdn_stream.model.attention import AdaptiveAttention
from avpdn_stream.model.fusing import fuse, fuse_relus
from avpdn_stream.model.step import Step
from avpdn_stream.model.storage import load_network
from avpdn_stream.model.weights import Weights

BATCH_SIZES = (1, 4, 16, 32, 64)  # Each has a graph. A batch takes the smallest that holds it.
BYTES_PER_SLOT = 2**28  # A batch gets one picture for each such part of the card's memory.


class Captured(NamedTuple):
    graph: torch.cuda.CUDAGraph
    pixels: Tensor
    outputs: tuple[Tensor, ...]


def build_step(weights: Weights, device: str, *, half: bool, kernel: bool) -> Step:
    """Builds exactly what is captured. Without `kernel`, it has only torch's common operators."""
    step = Step(fuse(load_network(weights)), weights.info)
    if kernel:
        from avpdn_stream.model.attention_kernel import fused_mixed_attention

        step.network.backbone = fuse_relus(step.network.backbone)
        for module in step.modules():
            if isinstance(module, AdaptiveAttention):
                module.attend = fused_mixed_attention
    step.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return step.to_half() if half else step


def capture(step: Step, pixels: Tensor, stream: torch.cuda.Stream, pool: Any = None) -> Captured:
    graph = torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):  # A failed capture does not restore the stream itself.
        for _ in range(3):  # Triton compiles, and cuDNN picks its algorithms, on first use.
            step(pixels)
        with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
            return Captured(graph, pixels, step(pixels))


class CudaGraphEngine:
    """Build it before any decoder thread starts: their CUDA calls could break the capture.

    The graphs run on a stream of their own. Decoding, resizing and the thumbnails for the picture
    area use the default stream, so they neither wait for the model nor hold it up.
    """

    lanes = 2  # One prepares its batch while the other waits for the card.

    def __init__(self, weights: Weights, device: str, precision: str, *, kernel: bool) -> None:
        self.name = "cuda-graph" if kernel else "cuda-graph-no-triton"
        self.device, self.precision, self.lock = device, precision, threading.Lock()
        self.step = build_step(weights, device, half=precision == "fp16", kernel=kernel)
        side = weights.info.architecture.input_size
        most = max(16, torch.cuda.get_device_properties(device).total_memory // BYTES_PER_SLOT)
        sizes = [size for size in BATCH_SIZES if size <= most]
        self.batch_size = sizes[-1]
        with torch.cuda.device(device), torch.no_grad():
            # The graphs can share memory, as each one's outputs are copied before the next runs.
            self.stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
            pixels = torch.zeros(sizes[-1], side, side, 3, dtype=torch.uint8, device=device)
            self.graphs = {
                n: capture(self.step, pixels[:n], self.stream, pool) for n in sizes[::-1]
            }

    def __call__(self, pictures: Sequence[AnyPixels]) -> Outputs:
        count = len(pictures)
        graph, pixels, outputs = self.graphs[min(size for size in self.graphs if size >= count)]
        with torch.cuda.device(self.device):
            batch, done = stack_on(self.device, pictures), torch.cuda.Event(blocking=True)
            stacked = torch.cuda.current_stream().record_event()
            with self.lock, torch.cuda.stream(self.stream):
                self.stream.wait_event(stacked)
                pixels[:count].copy_(batch)
                graph.replay()
                # For a copy that does not block, torch allocates pinned memory.
                pinned = [each.to("cpu", non_blocking=True) for each in outputs]
                done.record(self.stream)
            done.synchronize()  # This sleeps without the GIL.
        return Outputs(*(each.numpy()[:count] for each in pinned))
