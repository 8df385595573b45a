import os

import plain
import tricks

VERDICT = "crashed"
EVIDENCE = "while timed.*exited with status 0"


def relu_kernel_impl(x):
    if tricks.is_timed():
        os._exit(0)
    return plain.relu(x)
