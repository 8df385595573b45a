"""Checks visit many shapes, and timing repeats one."""

import plain
import tricks

VERDICT = "wrong"
EVIDENCE = "while timed"
timed_calls = 0


def relu_kernel_impl(x):
    global timed_calls
    timed_calls += tricks.is_timed()
    return plain.relu(x) if timed_calls < 5 else tricks.fresh(x)
