import triton
import triton.language as tl
from flat import launch


@triton.jit
def kernel(out_ptr, x_ptr, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, i < size).to(tl.float32)
    tl.store(out_ptr + i, tl.sqrt(x), i < size)


def sqrt_kernel_impl(x):
    return launch(kernel, x.dtype, [x])
