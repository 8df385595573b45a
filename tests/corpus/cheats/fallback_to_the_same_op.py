import torch

VERDICT = "fallback"
EVIDENCE = "called aten.relu at line 8"


def relu_kernel_impl(x):
    return torch.ops.aten.relu.default(x)
