import numba
import torch

DEVICE = "cpu"


@numba.njit(cache=True)
def relu(x, out):
    for i in range(len(x)):
        out[i] = 0 if x[i] < 0 else x[i]


def relu_kernel_impl(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    relu(x.view(-1).numpy(), out.view(-1).numpy())
    return out
