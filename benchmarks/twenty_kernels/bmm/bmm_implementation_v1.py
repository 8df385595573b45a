from batched import product


def bmm_kernel_impl(a, b):
    return product(a, b)
