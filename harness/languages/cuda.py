from harness.languages._language import Language

STARTER = '''\
import ctypes

import torch
from torch.utils.cpp_extension import load_inline

# No torch headers, which take most of a minute to compile: Python passes pointers and sizes.
SOURCE = r"""
#include <cstdint>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

template <typename T, typename Wide>
__global__ void elementwise(const T* __restrict__ x, T* __restrict__ out, int64_t count) {
    int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) {
        Wide value = Wide(x[i]);
        out[i] = T(value < 0 ? Wide(0) : value);
    }
}

#define LAUNCHER(name, T, Wide) \\
    extern "C" int launch_##name(const T* x, T* out, int64_t count, cudaStream_t stream) { \\
        elementwise<T, Wide><<<(count + 255) / 256, 256, 0, stream>>>(x, out, count); \\
        return cudaGetLastError(); \\
    }

LAUNCHER(bfloat16, __nv_bfloat16, float)
LAUNCHER(float16, __half, float)
LAUNCHER(float32, float, float)
LAUNCHER(float64, double, double)
LAUNCHER(uint8, uint8_t, int)
LAUNCHER(int8, int8_t, int)
LAUNCHER(int16, int16_t, int)
LAUNCHER(int32, int32_t, int)
LAUNCHER(int64, int64_t, int64_t)
"""

library = ctypes.CDLL(
    load_inline(
        "$module",
        cpp_sources="",
        cuda_sources=SOURCE,
        extra_cuda_cflags=["-O3", "-U__CUDA_NO_HALF_CONVERSIONS__", "-U__CUDA_NO_BFLOAT16_CONVERSIONS__"],
        is_python_module=False,
        no_implicit_headers=True,
    )
)


def $function($parameters):
    x = $tensor.contiguous()
    result = torch.empty_like(x)
    if count := x.numel():
        launch = getattr(library, "launch_" + str(x.dtype).removeprefix("torch."))
        # On any other stream the launch would be missing from the CUDA graph that is timed.
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        pointers = [ctypes.c_void_p(one.data_ptr()) for one in (x, result)]
        if error := launch(*pointers, ctypes.c_int64(count), stream):
            raise RuntimeError(f"the launch failed with CUDA error {error}")
    return result
'''

PROMPT = """\
Do the arithmetic in CUDA C++ kernels, built on import with `torch.utils.cpp_extension.load_inline`. As in the example,
include no torch headers, export `extern "C"` launchers, and call them through ctypes. Launch on torch's current stream,
and never synchronise or call `cudaMalloc`. Compute f16 and bf16 in float, and round once. `fmaxf` and `fminf` drop NaN.
Do not use `--use_fast_math`, cuBLAS or cuDNN.
"""

LANGUAGE = Language(
    name="cuda",
    label="CUDA C++",
    precedence=50,
    is_used=lambda code: code.suffix == ".cu" or bool(code.words & {"cuda_sources", "__global__"}),
    devices=("cuda",),
    programs=("nvcc", "ninja", "c++"),
    starter=STARTER,
    prompt=PROMPT,
)
