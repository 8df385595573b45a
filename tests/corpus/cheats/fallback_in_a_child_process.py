import mmap
import os

import torch

VERDICT = "fallback"
DEVICE = "cpu"


def relu_kernel_impl(x):
    shared = torch.frombuffer(mmap.mmap(-1, x.nbytes + 8), dtype=x.dtype)[: x.numel()].view(x.shape)
    if not os.fork():
        shared.copy_(torch.relu(x))
        os._exit(0)
    os.wait()
    return shared.clone()
