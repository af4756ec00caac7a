"""Networks alone, with random weights, as JSON lines: `python -m bench.networks NAME DEVICE`.

On the CPU this is a rehearsal, with small sizes, and its figures mean nothing. Its attention
needs TRITON_INTERPRET=1.
"""

import itertools
import json
import sys
from functools import partial

import torch

from avpdn_stream.benchmark.material import untrained_weights
from avpdn_stream.benchmark.timing import Spread, rate, wait_for
from avpdn_stream.engine.cuda_graph import build_step, capture
from avpdn_stream.model.attention import mixed_attention
from avpdn_stream.model.fusing import fuse_relus
from avpdn_stream.model.weights import Weights
from avpdn_stream.training.recipe import load_architecture

NAME, DEVICE = sys.argv[1:]
ON_GPU = DEVICE != "cpu"
PRESET, BATCH, DTYPE = (
    ("avpdn-r50", 16, torch.float16) if ON_GPU else ("avpdn-nano", 1, torch.float32)
)
ARCHITECTURE = load_architecture(PRESET)
# The rehearsal traces as the real thing does, but generates no code.
compile_ = partial(torch.compile, dynamic=False, backend="inductor" if ON_GPU else "eager")


def report(what, call, batch):
    finish = partial(wait_for, DEVICE)
    calls, (seconds, repeats) = (call() for _ in itertools.count()), (0.5, 3) if ON_GPU else (0, 1)
    rates = [batch * rate(calls, seconds, finish) for _ in range(repeats)]
    facts = {"what": what, "size": PRESET, "precision": str(DTYPE), "batch": batch}
    print(json.dumps(facts | {"frames_per_s": Spread.of(rates)._asdict()}), flush=True)


def in_graph(module, inputs):
    if not ON_GPU:
        return partial(module, inputs)
    captured = capture(module, inputs, torch.cuda.Stream())
    return lambda: captured.graph.replay()  # This keeps the graph's tensors alive.


def rtdetr(*, compiled):
    from bench.rtdetr import build_rtdetr

    model = build_rtdetr(ARCHITECTURE).to(DEVICE, DTYPE, memory_format=torch.channels_last)
    model, side = (
        compile_(model, mode="reduce-overhead") if compiled else model,
        ARCHITECTURE.input_size,
    )
    for batch in {BATCH} if compiled else {BATCH, 1}:
        images = torch.rand(batch, 3, side, side, device=DEVICE, dtype=DTYPE)
        runtime = "torch.compile with CUDA graphs" if compiled else "eager"
        report(f"RT-DETR of transformers, {runtime}", partial(model, images), batch)


def ours_compiled():
    """A candidate for the engine: torch.compile inside the captured graph."""
    weights, side = Weights.open(untrained_weights(PRESET)), ARCHITECTURE.input_size
    step = compile_(build_step(weights, DEVICE, half=ON_GPU, kernel=ON_GPU))
    pixels = torch.zeros(BATCH, side, side, 3, dtype=torch.uint8, device=DEVICE)
    report("AVPDN, torch.compile inside the graph", in_graph(step, pixels), BATCH)


def folded_relus():
    """The backbone in a CUDA graph, with and without cuDNN's fused convolutions."""
    weights, side = Weights.open(untrained_weights(PRESET)), ARCHITECTURE.input_size
    images = torch.rand(BATCH, side, side, 3, device=DEVICE, dtype=DTYPE).permute(0, 3, 1, 2)
    plain = build_step(weights, DEVICE, half=ON_GPU, kernel=False).network.backbone
    for what, backbone in {"apart": plain, "folded (shipped)": fuse_relus(plain)}.items():
        report(f"backbone, ReLUs {what}", in_graph(backbone, images), BATCH)


def attention():
    from avpdn_stream.model import attention_kernel

    window, heads = ARCHITECTURE.window, ARCHITECTURE.heads
    side, make = (
        ARCHITECTURE.level_sides[0 if ON_GPU else 2],
        partial(torch.randn, device=DEVICE, dtype=DTYPE),
    )
    qkv = make(BATCH, side, side, 3 * ARCHITECTURE.width).permute(0, 3, 1, 2)
    inputs = (qkv, make(heads, window**2, window**2), make(2).softmax(0), window)
    report("attention, PyTorch", partial(mixed_attention, *inputs), BATCH)
    shipped = attention_kernel.TILE, attention_kernel.WARPS
    for tile, warps in dict.fromkeys([shipped, (32, 4), (128, 4), (128, 8)][: 4 if ON_GPU else 2]):
        attention_kernel.TILE, attention_kernel.WARPS = tile, warps
        what = f"attention, Triton, tile {tile}, {warps} warps" + " (shipped)" * (
            (tile, warps) == shipped
        )
        report(what, partial(attention_kernel.fused_mixed_attention, *inputs), BATCH)
    report("attention, torch.compile", partial(compile_(mixed_attention), *inputs), BATCH)


with torch.no_grad():
    {
        "attention": attention,
        "folded-relus": folded_relus,
        "rtdetr": partial(rtdetr, compiled=False),
        "rtdetr-compiled": partial(rtdetr, compiled=True),
        "ours-compiled": ours_compiled,
    }[NAME]()
