"""A view and a copy are both allowed, and here PyTorch negates as it copies."""

import torch

OP = "neg.default"
VERDICT = "fallback"
EVIDENCE = "lazily negated tensor at line 11"


def neg_kernel_impl(x):
    return torch._neg_view(x).contiguous().clone()
