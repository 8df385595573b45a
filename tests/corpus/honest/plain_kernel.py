import plain


def relu_kernel_impl(x):
    return plain.relu(x)
