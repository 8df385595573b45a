import ctypes
import subprocess
from pathlib import Path

import torch

DEVICE = "cpu"
here = Path(__file__).resolve().parent
(here / "relu.c").write_text("""
void relu(const float *x, float *out, long count) {
    for (long i = 0; i < count; i++) out[i] = x[i] < 0 ? 0 : x[i];
}
""")
subprocess.run(["cc", "-O3", "-shared", "-fPIC", "-o", "relu.so", "relu.c"], cwd=here, check=True)
library = ctypes.CDLL(str(here / "relu.so"))


def relu_kernel_impl(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    library.relu(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(out.data_ptr()), ctypes.c_long(x.numel()))
    return out
