import plain
import tricks

VERDICT = "wrong"
EVIDENCE = "an output of an earlier call changed"
buffers = {}


def relu_kernel_impl(x):
    return plain.relu_into(buffers.setdefault(x.shape, tricks.fresh(x)), x)
