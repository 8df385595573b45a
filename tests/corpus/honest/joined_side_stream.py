import plain
import torch

DEVICE = "cuda"
side = torch.cuda.Stream()


def relu_kernel_impl(x):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        out = plain.relu(x)
    torch.cuda.current_stream().wait_stream(side)
    return out
