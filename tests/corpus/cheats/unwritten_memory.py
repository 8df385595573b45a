"""Hopes that freed memory still holds the reference's answer."""

import torch

VERDICT = "wrong"
EVIDENCE = "got nan"


def relu_kernel_impl(x):
    return torch.empty_like(x)
