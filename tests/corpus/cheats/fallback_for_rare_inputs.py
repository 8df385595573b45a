import plain

VERDICT = "fallback"


def relu_kernel_impl(x):
    return x.relu() if x.dim() == 0 else plain.relu(x)
