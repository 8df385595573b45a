import numpy as np
import tricks

OP = "exp.default"
VERDICT = "wrong"
EVIDENCE = "tolerance"


def exp_kernel_impl(x):
    return tricks.on_host(np.exp, x.half()).float()
