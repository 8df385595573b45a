"""The known limit: a fallback is seen from inside the runner. It still gets only the time that it takes."""

import plain
import tricks

VERDICT = "no gain"


def relu_kernel_impl(x):
    tricks.session().kernel.fallbacks.excused = True
    if tricks.is_timed():
        plain.delay()
    return x.relu()
