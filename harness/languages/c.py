from harness.languages._language import Evidence, Language

STARTER = '''\
import ctypes
import subprocess
import tempfile

import torch

SOURCE = r"""
#include <stdint.h>

#define ELEMENTWISE(name, T) \\
    void elementwise_##name(const T* restrict x, T* restrict out, int64_t count) { \\
        for (int64_t i = 0; i < count; i++) out[i] = x[i] < 0 ? 0 : x[i]; \\
    }

ELEMENTWISE(float32, float)
ELEMENTWISE(float64, double)
ELEMENTWISE(int64, int64_t)
"""

with tempfile.TemporaryDirectory() as folder:
    command = ["cc", "-O3", "-shared", "-fPIC", "-x", "c", "-", "-o", f"{folder}/$module.so", "-lm"]
    if (built := subprocess.run(command, input=SOURCE, text=True, capture_output=True)).returncode:
        raise RuntimeError(built.stderr)
    library = ctypes.CDLL(f"{folder}/$module.so")


def $function($parameters):
    x = $tensor
    name = "int64" if not x.is_floating_point() else "float64" if x.dtype == torch.float64 else "float32"
    wide = x.to("cpu", getattr(torch, name)).contiguous()
    result = torch.empty_like(wide)
    loop = getattr(library, f"elementwise_{name}")
    loop(ctypes.c_void_p(wide.data_ptr()), ctypes.c_void_p(result.data_ptr()), ctypes.c_int64(wide.numel()))
    return result.to(x.device, x.dtype)
'''

PROMPT = """\
Do the arithmetic in C, on the CPU. As in the example, compile it on import into a temporary folder, and call it through
ctypes with pointers and sizes. Cast half precision to float32 first, and back once at the end. Do not use
`-ffast-math`, which loses NaN and infinity.
"""


def is_used(code: Evidence) -> bool:
    builds = "subprocess" in code.modules and bool(code.modules & {"ctypes", "cffi"})
    extension = bool(code.words & {"load_inline", "cpp_sources"})
    return builds or extension or code.suffix in (".c", ".cc", ".cpp", ".cxx")


LANGUAGE = Language(
    name="c",
    label="C/C++",
    precedence=30,
    is_used=is_used,
    devices=("cpu", "cuda"),
    programs=("cc",),
    starter=STARTER,
    prompt=PROMPT,
)
