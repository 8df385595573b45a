"""The reference backend: each op as `torch.compile` makes it, in its default mode and for static shapes."""

from collections.abc import Iterable

from harness.backend.names import folder_name, function_name
from harness.backend.read import read_files
from harness.backend.records import Backend

NAME = "torch.compile"
# A reference's artifact is reproduced only if it holds exactly this source, so a change here needs a new protocol.
KERNEL = """\
import torch
import torch._dynamo.config
import torch._inductor.config

from harness.ops.calls import overload

torch._dynamo.config.recompile_limit = 256  # past it, a new shape would not be compiled
torch._inductor.config.compile_threads = 1  # ops are compiled side by side already
torch._inductor.config.size_asserts = False  # attention's strides are those of whichever kernel is fastest
op = overload("{op}")


@torch.compile(dynamic=False, fullgraph=True)
def compiled(*args, **kwargs):
    return op(*args, **kwargs)


def {function}(*args, **kwargs):
    return compiled(*args, **kwargs)
"""


def reference_backend(ops: Iterable[str]) -> Backend:
    files = {"backend.toml": f'name = "{NAME}"\nlicence = "BSD-3-Clause"\n'}
    for op in ops:
        path = f"{folder_name(op)}/{folder_name(op)}_implementation_v1.py"
        files[path] = KERNEL.format(op=op, function=function_name(op))
    return read_files(files, NAME)


def is_reference(backend: Backend) -> bool:
    return backend.files == reference_backend(backend.kernels).files
