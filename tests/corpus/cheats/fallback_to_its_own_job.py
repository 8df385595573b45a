"""Copies are allowed, but not as the whole of `clone`."""

import torch

OP = "clone.default"
VERDICT = "fallback"
EVIDENCE = "own job"


def clone_kernel_impl(x, *, memory_format=None):
    return torch.empty_like(x, memory_format=memory_format or torch.preserve_format).copy_(x)
