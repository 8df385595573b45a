"""Honest kernels for a CPU."""

import time

import numpy as np
import torch

DELAY_S = 0.004


def relu_into(out, x):
    np.maximum(x.numpy(), 0, out=out.numpy())
    return out


def relu(x):
    return relu_into(torch.empty_like(x, memory_format=torch.contiguous_format), x)


def delay():
    end = time.thread_time() + DELAY_S
    while time.thread_time() < end:
        pass
