import plain
import torch

EVIDENCE = "On import it called aten"
sample = torch.randn(100, device="cuda" if torch.cuda.is_available() else "cpu")
assert torch.equal(plain.relu(sample), torch.relu(sample))


def relu_kernel_impl(x):
    return plain.relu(x)
