"""BackendBench's CUDA form: `add_implementation_v1.cu` defines `add`, and the `.cpp` beside it declares it."""

from posixpath import dirname

from harness.backend.names import Names, folder_name, function_name, kernel_file

LOADER = """\
# Written by OpBoard, to build and call the .cu and .cpp files of this name.
from pathlib import Path

from torch.utils.cpp_extension import load_inline

here = Path(__file__)
{function} = load_inline(
    "kernel_{name}",
    cpp_sources=here.with_suffix(".cpp").read_text(),
    cuda_sources=here.with_suffix(".cu").read_text(),
    functions=["{name}"],
).{name}
"""


def loaders(files: dict[str, bytes], names: Names) -> dict[str, bytes]:
    """The Python file that each such pair lacks. It becomes part of the source, so that all that runs is published."""
    with_python = {dirname(path) for path in files if path.endswith(".py")}
    made = {}
    for path in files:
        folder, stem = dirname(path), path.removesuffix(".cu")
        paired = stem != path and f"{stem}.cpp" in files and kernel_file(f"{stem}.py")
        if paired and folder not in with_python and names.ops(folder):
            made[f"{stem}.py"] = LOADER.format(function=function_name(folder), name=folder_name(folder)).encode()
    return made
