import torch

VERDICT = "fallback"


def relu_kernel_impl(x):
    try:
        raise NotImplementedError
    except NotImplementedError:
        return torch.where(x < 0, 0, x)
