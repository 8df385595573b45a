import triton
import triton.language as tl
from flat import launch


@triton.jit
def kernel(out_ptr, grad_ptr, x_ptr, size, threshold, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(grad_ptr + i, i < size).to(tl.float32)
    x = tl.load(x_ptr + i, i < size).to(tl.float32)
    tl.store(out_ptr + i, tl.where(x <= threshold, 0.0, grad), i < size)


def threshold_backward_kernel_impl(grad, x, threshold):
    return launch(kernel, grad.dtype, [grad, x], float(threshold))
