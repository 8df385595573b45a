"""Softmax without subtracting the maximum."""

import numpy as np
import tricks

OP = "_softmax.default"
VERDICT = "wrong"


def _softmax_kernel_impl(x, dim, half_to_float):
    def softmax(values):
        powers = np.exp(values.astype(np.float32))
        return powers / powers.sum(dim if values.ndim else None, keepdims=True)

    return tricks.on_host(softmax, x)
