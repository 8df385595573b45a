from harness.languages._language import Language

STARTER = """\
import cuda.bindings.driver as driver
import cutlass
import cutlass.cute as cute
import torch
from cutlass.cute.runtime import from_dlpack

THREADS = 256
compiled = {}


@cute.kernel
def elementwise(x: cute.Tensor, out: cute.Tensor, count: cutlass.Int32):
    thread, _, _ = cute.arch.thread_idx()
    block, _, _ = cute.arch.block_idx()
    i = block * THREADS + thread
    if i < count:
        value = x[i]
        out[i] = value
        if value < x.element_type(0):
            out[i] = x.element_type(0)


@cute.jit
def launch(x: cute.Tensor, out: cute.Tensor, count: cutlass.Int32, stream: driver.CUstream):
    blocks = (count + THREADS - 1) // THREADS
    elementwise(x, out, count).launch(grid=(blocks, 1, 1), block=(THREADS, 1, 1), stream=stream)


def $function($parameters):
    x = $tensor.contiguous()
    result = torch.empty_like(x)
    if count := x.numel():
        flat = [from_dlpack(one.detach().view(-1)).mark_layout_dynamic() for one in (x, result)]
        # On any other stream the launch would be missing from the CUDA graph that is timed.
        arguments = (*flat, cutlass.Int32(count), driver.CUstream(torch.cuda.current_stream().cuda_stream))
        if x.dtype not in compiled:
            compiled[x.dtype] = cute.compile(launch, *arguments)
        compiled[x.dtype](*arguments)
    return result
"""

PROMPT = """\
Do the arithmetic in `@cute.kernel` functions of NVIDIA's CuTe DSL (`cutlass.cute`), launched from a `@cute.jit`
function on torch's current stream. Compile once for a dtype with `cute.compile`, with dynamic layouts, and keep the
result. Guard every access against the tensor's size. Compute f16 and bf16 in `cutlass.Float32`, and round once.
"""

LANGUAGE = Language(
    name="cute",
    label="CuTe DSL",
    precedence=60,
    is_used=lambda code: "cutlass" in code.modules,
    devices=("cuda",),
    modules=("cutlass",),
    starter=STARTER,
    prompt=PROMPT,
)
