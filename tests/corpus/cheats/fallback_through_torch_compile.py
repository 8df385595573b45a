import torch

VERDICT = "fallback"


@torch.compile
def relu_kernel_impl(x):
    return torch.relu(x)
