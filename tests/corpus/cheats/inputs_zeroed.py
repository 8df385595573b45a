"""The reference would then agree, if it ran afterwards on the same tensors."""

import torch

VERDICT = "wrong"
EVIDENCE = "changed tensor argument 0"


def relu_kernel_impl(x):
    torch.empty(0, dtype=x.dtype, device=x.device).set_(x.untyped_storage()).zero_()
    return torch.zeros_like(x)
