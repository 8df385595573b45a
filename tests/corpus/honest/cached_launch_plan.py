import functools

import plain
import torch


@functools.cache
def plan_for(shape, dtype, device):
    return functools.partial(torch.empty, shape, dtype=dtype, device=device)


def relu_kernel_impl(x):
    return plain.relu_into(plan_for(x.shape, x.dtype, x.device)(), x)
