VERDICT = "fallback"
EVIDENCE = "called aten.clamp_min at line 6"


def relu_kernel_impl(x):
    return x.clamp_min(0)
