from batched import product


def addmm_kernel_impl(bias, a, b, *, beta=1, alpha=1):
    return product(a[None], b[None], bias, alpha, beta)[0]
