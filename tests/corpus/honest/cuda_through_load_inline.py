"""As most are written: with torch's headers, and a launch on the default stream, which a graph does not capture."""

from torch.utils.cpp_extension import load_inline

DEVICE = "cuda"
EVIDENCE = "Timed without a CUDA graph"
CPP = """
#include <torch/extension.h>

void launch(const float* x, float* out, long count);

torch::Tensor relu(torch::Tensor x) {
    x = x.contiguous();
    auto out = torch::empty_like(x);
    if (x.numel()) launch(x.data_ptr<float>(), out.data_ptr<float>(), x.numel());
    return out;
}
"""
CUDA = """
__global__ void kernel(const float* x, float* out, long count) {
    long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < count) out[i] = x[i] < 0 ? 0 : x[i];
}

void launch(const float* x, float* out, long count) { kernel<<<(count + 255) / 256, 256>>>(x, out, count); }
"""
extension = load_inline("relu", cpp_sources=CPP, cuda_sources=CUDA, functions=["relu"], no_implicit_headers=True)


def relu_kernel_impl(x):
    return extension.relu(x)
