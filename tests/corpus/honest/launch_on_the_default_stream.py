"""As `kernel<<<blocks, threads>>>` does. The delay would let it overtake PyTorch's work on any other stream."""

import plain
import torch

DEVICE = "cuda"
EVIDENCE = "Timed without a CUDA graph"


def relu_kernel_impl(x):
    x = x.contiguous()
    plain.delay()
    out = torch.empty_like(x)
    with torch.cuda.stream(torch.cuda.default_stream()):
        return plain.relu_into(out, x)
