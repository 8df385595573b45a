import torch
import triton
import triton.language as tl
from flat import launch


@triton.jit
def kernel(out_ptr, condition_ptr, a_ptr, b_ptr, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    condition = tl.load(condition_ptr + i, i < size).to(tl.float32)
    a = tl.load(a_ptr + i, i < size).to(tl.float32)
    b = tl.load(b_ptr + i, i < size).to(tl.float32)
    tl.store(out_ptr + i, tl.where(condition != 0, a, b), i < size)


def where__self_kernel_impl(condition, a, b):
    return launch(kernel, torch.result_type(a, b), [condition, a, b])
