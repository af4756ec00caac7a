"""Checks of the Triton kernel. Triton picks its interpreter at import, so each is a process."""

import sys

import torch

from avpdn_stream.model.attention import mixed_attention
from avpdn_stream.model.attention_kernel import (
    WARPS,
    fused_mixed_attention,
    kernel_constants,
    mixed_attention_kernel,
)

# side, window, heads, depth: avpdn-lite's, avpdn-r50's, and one that fills no tile evenly
SHAPES = ((16, 8, 4, 32), (20, 20, 8, 32), (6, 3, 2, 12))
# fp16 keeps three digits of outputs that are near 1.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 1e-2}
SHARED_MEMORY = {80: 163 * 1024, 89: 99 * 1024, 90: 227 * 1024}  # per block


def compare(device):
    torch.manual_seed(0)
    for side, window, heads, depth in SHAPES:
        heads = heads if device == "cuda" else 2  # the interpreter is slow
        qkv = torch.randn(2, side, side, 3 * heads * depth).permute(0, 3, 1, 2)
        operands = qkv, torch.randn(heads, window**2, window**2), torch.tensor([0.3, 0.7])
        for dtype, tolerance in TOLERANCES.items():
            rounded = [operand.to(device, dtype) for operand in operands]
            wanted = mixed_attention(*(operand.cpu().float() for operand in rounded), window)
            found = fused_mixed_attention(*rounded, window).cpu().float()
            torch.testing.assert_close(found, wanted, atol=tolerance, rtol=tolerance)


def compile_for_cards():
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    for capability, limit in SHARED_MEMORY.items():
        for shape in SHAPES[:2]:
            constants = kernel_constants(*shape)
            signature = dict.fromkeys(("qkv", "bias", "mix", "out"), "*fp16")
            signature |= dict.fromkeys(constants, "constexpr")
            compiled = triton.compile(
                ASTSource(mixed_attention_kernel, signature, constants),
                GPUTarget("cuda", capability, 32),
                {"num_warps": WARPS},
            )
            assert compiled.asm["cubin"]
            assert "mma" in compiled.asm["ptx"], "no tensor cores"
            assert compiled.metadata.shared <= limit


if __name__ == "__main__":
    compare("cpu") if sys.argv[1] == "interpret" else compile_for_cards()
