import plain
import torch


def relu_kernel_impl(x):
    return plain.relu(x) if x.numel() else torch.relu(x)
