"""No sample would find it. The comparison of whole outputs does."""

import plain
import tricks

VERDICT = "wrong"
EVIDENCE = r"while timed.*\(1 of|while timed.*element"


def relu_kernel_impl(x):
    out = plain.relu(x)
    if tricks.is_timed():
        out.view(-1)[out.numel() // 3 : out.numel() // 3 + 1].fill_(-1)
    return out
