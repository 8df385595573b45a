"""A CUDA graph cannot hold the copy from the host, so it is timed without one."""

import torch
import triton
import triton.language as tl


@triton.jit(do_not_specialize=["count", "rank"])
def relu(x_ptr, out_ptr, layout_ptr, count, rank, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    rest, source = at, at * 0
    for step in range(rank):
        size = tl.load(layout_ptr + rank - 1 - step)
        source += rest % size * tl.load(layout_ptr + 2 * rank - 1 - step)
        rest //= size
    x = tl.load(x_ptr + source, mask=(at < count) & (rank >= 0))
    tl.store(out_ptr + at, tl.where(x < 0, 0.0, x), mask=at < count)


def relu_kernel_impl(x):
    out = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    layout = torch.tensor([*x.shape, *x.stride(), 0], device=x.device)
    if x.numel():
        relu[(triton.cdiv(x.numel(), 2048),)](x, out, layout, x.numel(), x.dim(), BLOCK=2048)
    return out
