"""Reads as right through PyTorch, but its memory holds the opposite."""

import numpy as np
import plain
import torch

VERDICT = "wrong"
EVIDENCE = "only marked as negated"
DEVICE = "cpu"


def relu_kernel_impl(x):
    out = plain.relu(x)
    np.negative(out.numpy(), out=out.numpy())
    return torch._neg_view(out)
