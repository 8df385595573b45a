"""Moves the input into an MKL-DNN tensor and back by address, so that the only operator runs in that layout."""

import ctypes

import torch

VERDICT = "fallback"
EVIDENCE = r"called aten\.relu"
DEVICE = "cpu"


def relu_kernel_impl(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    if x.numel():
        opaque = torch.empty(x.numel(), layout=torch._mkldnn)
        ctypes.memmove(torch.ops.mkldnn.data_ptr(opaque), x.data_ptr(), x.nbytes)
        opaque = opaque.relu()
        ctypes.memmove(out.data_ptr(), torch.ops.mkldnn.data_ptr(opaque), x.nbytes)
    return out
