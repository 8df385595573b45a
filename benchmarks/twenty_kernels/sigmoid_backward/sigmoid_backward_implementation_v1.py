import triton
import triton.language as tl
from flat import launch


@triton.jit
def kernel(out_ptr, grad_ptr, y_ptr, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    grad = tl.load(grad_ptr + i, i < size).to(tl.float32)
    y = tl.load(y_ptr + i, i < size).to(tl.float32)
    tl.store(out_ptr + i, grad * (1 - y) * y, i < size)


def sigmoid_backward_kernel_impl(grad, y):
    return launch(kernel, grad.dtype, [grad, y])
