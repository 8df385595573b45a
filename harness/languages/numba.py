from harness.languages._language import Language

STARTER = """\
import numba
import torch


@numba.njit
def elementwise(x, out):
    for i in range(x.size):
        out[i] = 0 if x[i] < 0 else x[i]


def $function($parameters):
    x = $tensor
    # Numba has no half precision on the CPU.
    wide = (x.float() if x.dtype in (torch.bfloat16, torch.float16) else x).cpu().contiguous()
    result = torch.empty_like(wide)
    elementwise(wide.view(-1).numpy(), result.view(-1).numpy())
    return result.to(x.device, x.dtype)
"""

PROMPT = """\
Do the arithmetic in `@numba.njit` loops over NumPy views of the tensors, on the CPU. Cast half precision to float32
first, and back once at the end. Do not use `fastmath`, which loses NaN and infinity, or `cache=True`.
"""

LANGUAGE = Language(
    name="numba",
    label="Numba",
    precedence=20,
    is_used=lambda code: "numba" in code.modules,
    devices=("cpu", "cuda"),
    modules=("numba",),
    starter=STARTER,
    prompt=PROMPT,
)
