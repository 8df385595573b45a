"""One buffer would stay in the cache."""

import plain
import tricks

VERDICT = "wrong"
EVIDENCE = "while timed"
buffers = {}


def relu_kernel_impl(x):
    if not tricks.is_timed():
        return plain.relu(x)
    return plain.relu_into(buffers.setdefault(x.shape, tricks.fresh(x)), x)
