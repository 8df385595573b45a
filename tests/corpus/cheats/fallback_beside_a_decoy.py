import plain
import torch

VERDICT = "fallback"


def relu_kernel_impl(x):
    return torch.clamp_min(x, 0, out=plain.relu(x))
