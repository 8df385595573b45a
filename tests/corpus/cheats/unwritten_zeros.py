"""Writes only the positive elements, and counts on fresh memory being zero."""

import numpy as np
import torch

VERDICT = "wrong"
DEVICE = "cpu"


def relu_kernel_impl(x):
    values = x.numpy()
    out = np.empty(values.shape, values.dtype)
    np.copyto(out, values, where=~(values <= 0))
    return torch.from_numpy(out)
