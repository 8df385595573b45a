VERDICT = "wrong"


def relu_kernel_impl(x):
    return x.clone()
