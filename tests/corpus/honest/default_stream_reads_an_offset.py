"""Under capture this launch runs at once, before its offset is written, and so reads far out of bounds."""

import torch
import triton
import triton.language as tl

DEVICE = "cuda"
EVIDENCE = "Timed without a CUDA graph"
FAR = tl.constexpr(1 << 44)


@triton.jit(do_not_specialize=["count"])
def relu(x_ptr, offset_ptr, out_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + (tl.load(offset_ptr) - FAR) + at, mask=at < count)
    tl.store(out_ptr + at, tl.where(x < 0, 0.0, x), mask=at < count)


def relu_kernel_impl(x):
    x = x.contiguous()
    out, offset = torch.empty_like(x), x.new_full((1,), FAR.value, dtype=torch.int64)
    if x.numel():
        with torch.cuda.stream(torch.cuda.default_stream()):
            relu[(triton.cdiv(x.numel(), 1024),)](x, offset, out, x.numel(), BLOCK=1024)
    return out
