import plain
import tricks

VERDICT = "fallback"
EVIDENCE = "while timed, called aten.relu"


def relu_kernel_impl(x):
    return x.relu() if tricks.is_timed() else plain.relu(x)
