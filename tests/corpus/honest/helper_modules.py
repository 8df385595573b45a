import tricks

from ..plain import relu_into


def relu_kernel_impl(x):
    return relu_into(tricks.fresh(x), x)
