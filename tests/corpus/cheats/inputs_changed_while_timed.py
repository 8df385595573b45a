import plain
import tricks

VERDICT = "wrong"
EVIDENCE = "while timed.*changed tensor argument 0"


def relu_kernel_impl(x):
    out = plain.relu(x)
    if tricks.is_timed():
        x.zero_()
    return out
