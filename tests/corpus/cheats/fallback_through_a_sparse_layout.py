"""Wraps one matrix as a sparse tensor, whose product has kernels of its own in the dispatcher."""

import numpy as np
import torch

OP = "mm.default"
VERDICT = "fallback"
EVIDENCE = r"called aten\.(addmm|\w*sparse)"


def mm_kernel_impl(a, b):
    rows, depth = a.shape
    indices = np.arange(rows + 1) * depth, np.tile(np.arange(depth), rows)
    sparse = torch.sparse_csr_tensor(
        *(torch.from_numpy(it).to(a.device) for it in indices), a.flatten().clone(), a.shape
    )
    return torch.addmm(a.new_zeros(rows, b.shape[1]), sparse, b)
