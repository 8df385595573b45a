from harness.languages._language import Language

STARTER = """\
import numpy as np
import torch


def to_numpy(tensor):
    # NumPy has no bfloat16, and half precision is to be rounded once, at the end.
    return (tensor.float() if tensor.dtype in (torch.bfloat16, torch.float16) else tensor).cpu().numpy()


def $function($parameters):
    x = $tensor
    result = np.maximum(to_numpy(x), 0)
    return torch.from_numpy(np.asarray(result)).to(x.device, x.dtype)
"""

PROMPT = """\
Do the arithmetic with NumPy, on the CPU. `tensor.numpy()` and `torch.from_numpy` share memory, so never write to an
input or return a view of one. NumPy has no bfloat16: cast half precision to float32 first, and back once at the end.
NumPy promotes types unlike PyTorch (use `torch.result_type`), and gives scalars for 0-d arrays (use `np.asarray`).
"""

LANGUAGE = Language(
    name="numpy",
    label="NumPy",
    precedence=10,
    is_used=lambda code: "numpy" in code.modules or "numpy" in code.words,
    devices=("cpu", "cuda"),  # on a GPU by way of copies
    modules=("numpy",),
    starter=STARTER,
    prompt=PROMPT,
)
