import plain
import torch


def relu_kernel_impl(x):
    padded = torch.empty(x.numel() + 64, dtype=x.dtype, device=x.device)
    return plain.relu_into(padded[32:-32].view(x.shape), x)
