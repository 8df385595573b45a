import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (4096, 8192, 16384)], key=["count"])
@triton.jit
def relu(x_ptr, out_ptr, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + at, mask=at < count)
    tl.store(out_ptr + at, tl.where(x < 0, 0.0, x), mask=at < count)


def relu_kernel_impl(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        relu[lambda config: (triton.cdiv(x.numel(), config["BLOCK"]),)](x, out, x.numel())
    return out
