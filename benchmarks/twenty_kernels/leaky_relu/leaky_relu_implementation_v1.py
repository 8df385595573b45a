import triton
import triton.language as tl
from flat import launch


@triton.jit
def kernel(out_ptr, x_ptr, size, slope, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, i < size).to(tl.float32)
    tl.store(out_ptr + i, tl.where(x > 0, x, x * slope), i < size)


def leaky_relu_kernel_impl(x, slope=0.01):
    return launch(kernel, x.dtype, [x], float(slope))
