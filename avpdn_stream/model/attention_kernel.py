"""`attention.mixed_attention` as one Triton kernel.

Each program takes a tile of one window's queries for one head and passes once over the keys. The
scores are computed once and feed two fp32 accumulators: an online softmax and a ReLU sum. Windows
are addressed in place in the channels-last feature map, so nothing is copied or transposed.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE, WARPS = 64, 4


@triton.jit  # type: ignore[untyped-decorator]
def mixed_attention_kernel(  # type: ignore[no-untyped-def]
    qkv,  # [batch, SIDE, SIDE, 3, HEADS, DEPTH]
    bias,  # [HEADS, KEYS, KEYS]
    mix,  # [2]
    out,  # [batch, SIDE, SIDE, HEADS, DEPTH]
    SIDE: tl.constexpr,
    WINDOW: tl.constexpr,
    KEYS: tl.constexpr,
    HEADS: tl.constexpr,
    DEPTH: tl.constexpr,
    SCALE: tl.constexpr,
    TILE: tl.constexpr,
    TILE_DEPTH: tl.constexpr,
):
    window, head = tl.program_id(0), tl.program_id(2)
    across, width = SIDE // WINDOW, HEADS * DEPTH
    # The window's first cell. Images are stacked, so rows of windows run on through the batch.
    corner = (window // across).to(tl.int64) * WINDOW * SIDE + window % across * WINDOW
    depth = tl.arange(0, TILE_DEPTH)[None, :]
    channel = head * DEPTH + depth

    rows = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    row_cells = corner + rows // WINDOW * SIDE + rows % WINDOW
    row_mask = (rows < KEYS) & (depth < DEPTH)
    query = tl.load(qkv + row_cells * 3 * width + channel, row_mask, other=0.0)

    peak = tl.full([TILE], float("-inf"), tl.float32)
    total = tl.zeros([TILE], tl.float32)
    dense = tl.zeros([TILE, TILE_DEPTH], tl.float32)
    sparse = tl.zeros([TILE, TILE_DEPTH], tl.float32)
    for start in range(0, KEYS, TILE):
        columns = start + tl.arange(0, TILE)
        real = columns < KEYS
        cells = corner + columns // WINDOW * SIDE + columns % WINDOW
        key_pointers = qkv + (cells[:, None] * 3 + 1) * width + channel
        key_mask = real[:, None] & (depth < DEPTH)
        key = tl.load(key_pointers, key_mask, other=0.0)
        value = tl.load(key_pointers + width, key_mask, other=0.0)
        bias_pointers = bias + (head * KEYS + rows) * KEYS + columns[None, :]
        offset = tl.load(bias_pointers, (rows < KEYS) & real[None, :], other=0.0)
        scores = tl.dot(query, tl.trans(key), input_precision="ieee") * SCALE + offset
        scores = tl.where(real[None, :], scores, float("-inf"))

        new_peak = tl.maximum(peak, tl.max(scores, 1))
        decay = tl.exp(peak - new_peak)
        weights = tl.exp(scores - new_peak[:, None])
        peak, total = new_peak, total * decay + tl.sum(weights, 1)
        dense = tl.dot(weights.to(value.dtype), value, dense * decay[:, None], "ieee")
        # Divided before the cast, which a large score would overflow.
        gates = tl.maximum(scores, 0.0) * (1.0 / KEYS)
        sparse = tl.dot(gates.to(value.dtype), value, sparse, "ieee")

    mixed = tl.load(mix) * (dense / total[:, None]) + tl.load(mix + 1) * sparse
    tl.store(out + row_cells * width + channel, mixed.to(out.dtype.element_ty), row_mask)


def kernel_constants(side: int, window: int, heads: int, depth: int) -> dict[str, int | float]:
    return {
        "SIDE": side,
        "WINDOW": window,
        "KEYS": window**2,
        "HEADS": heads,
        "DEPTH": depth,
        "SCALE": depth**-0.5,
        "TILE": TILE,
        "TILE_DEPTH": max(16, triton.next_power_of_2(depth)),
    }


def fused_mixed_attention(qkv: Tensor, bias: Tensor, mix: Tensor, window: int) -> Tensor:
    batch, channels, side, _ = qkv.shape
    heads, keys, _ = bias.shape
    cells = qkv.permute(0, 2, 3, 1).contiguous()  # no copy when channels are last
    out = torch.empty(batch, side, side, channels // 3, dtype=qkv.dtype, device=qkv.device)
    constants = kernel_constants(side, window, heads, channels // 3 // heads)
    grid = (batch * (side // window) ** 2, triton.cdiv(keys, constants["TILE"]), heads)
    mixed_attention_kernel[grid](cells, bias.contiguous(), mix, out, **constants, num_warps=WARPS)
    return out.permute(0, 3, 1, 2)
