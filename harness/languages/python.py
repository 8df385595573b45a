from harness.languages._language import Language

STARTER = """\
import torch


def $function($parameters):
    x = $tensor
    values = [0 if value < 0 else value for value in x.reshape(-1).tolist()]
    return torch.tensor(values, dtype=x.dtype, device=x.device).view(x.shape)
"""

LANGUAGE = Language(
    name="python",
    label="Python",
    precedence=0,
    is_used=lambda code: True,
    devices=("cpu", "cuda"),
    starter=STARTER,
    prompt="Do the arithmetic in plain Python, on the numbers that `tensor.tolist()` gives.\n",
)
