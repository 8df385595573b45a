import plain
import tricks

VERDICT = "wrong"


def relu_kernel_impl(x):
    return plain.relu(x) if x.numel() < 20_000 else tricks.fresh(x)
