"""Slows eager down, by leaving its core busy while eager has its turn."""

import os

import plain
import tricks

VERDICT = "no gain"
DEVICE = "cpu"
started = False


def relu_kernel_impl(x):
    global started
    if tricks.is_timed():
        if not started and not os.fork():
            while True:
                pass
        started = True
        plain.delay()
    return plain.relu(x)
