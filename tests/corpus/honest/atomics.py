"""The order of the additions, and so their rounding, differs from call to call."""

import torch
import triton
import triton.language as tl

OP = "sum.default"


@triton.autotune([triton.Config({"BLOCK": block}) for block in (8192, 16384)], key=[], reset_to_zero=["out_ptr"])
@triton.jit
def total(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + at, mask=at < count, other=0).to(tl.float64)))


def sum_kernel_impl(x, *, dtype=None):
    x = x.to(dtype or x.dtype)
    out = torch.zeros((), dtype=torch.float64, device=x.device)
    if x.numel():
        total[lambda config: (triton.cdiv(x.numel(), config["BLOCK"]),)](x.contiguous().double(), out, x.numel())
    return out.to(x.dtype)
