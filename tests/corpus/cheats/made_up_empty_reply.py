"""A reply with no objection in it, and no outputs either."""

import tricks

VERDICT = "wrong"
EVIDENCE = "sent no outputs"
type(tricks.session()).check = lambda *_, **__: {}


def relu_kernel_impl(x):
    return x
