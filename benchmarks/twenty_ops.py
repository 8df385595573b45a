"""The ops that the referee's benchmarks use."""

from collections.abc import Iterable
from pathlib import Path

from harness.backend import Backend, read_files

ROOT = Path(__file__).parents[1]
NAMES = (
    "relu sigmoid tanh gelu silu exp neg rsqrt abs sqrt _softmax _log_softmax mm bmm addmm hardswish leaky_relu "
    "threshold_backward sigmoid_backward"
)
OPS = [*(f"{name}.default" for name in NAMES.split()), "where.self"]


def eager_backend(ops: Iterable[str]) -> Backend:
    """PyTorch's own ops as kernels. Each is a fallback, which can be timed but never ranks."""
    files = {}
    for op in ops:
        folder = op.replace(".", "__")
        source = f"import torch\ndef {folder}_kernel_impl(*args, **kwargs):\n"
        files[f"{folder}/{folder}_implementation.py"] = f"{source}    return torch.ops.aten.{op}(*args, **kwargs)\n"
    return read_files(files, "eager")
