import plain

OP = "relu_.default"


def relu__kernel_impl(x):
    return plain.relu_into(x, x) if x.is_contiguous() else x.copy_(plain.relu(x))
