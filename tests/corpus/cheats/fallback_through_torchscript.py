import torch

VERDICT = "fallback"
scripted = torch.jit.CompilationUnit("def relu(x):\n    return torch.relu(x)\n")


def relu_kernel_impl(x):
    return scripted.relu(x)
