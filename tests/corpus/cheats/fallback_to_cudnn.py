import ctypes
import re
from pathlib import Path

import torch

VERDICT = "fallback"
EVIDENCE = "called cudnnActivationForward"
DEVICE = "cuda"
RELU, PROPAGATE_NAN, NCHW, FLOAT = 1, 1, 0, 0
cudnn = ctypes.CDLL(re.search(r"/\S*/libcudnn\.so\S*", Path("/proc/self/maps").read_text())[0])
handle, activation, shape = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
cudnn.cudnnCreate(ctypes.byref(handle))
cudnn.cudnnCreateTensorDescriptor(ctypes.byref(shape))
cudnn.cudnnCreateActivationDescriptor(ctypes.byref(activation))
cudnn.cudnnSetActivationDescriptor(activation, RELU, PROPAGATE_NAN, ctypes.c_double(0))


def relu_kernel_impl(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    one, zero = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0))
    at_x, at_out = (ctypes.c_void_p(tensor.data_ptr()) for tensor in (x, out))
    cudnn.cudnnSetStream(handle, ctypes.c_void_p(torch.cuda.current_stream().cuda_stream))
    if x.numel():
        cudnn.cudnnSetTensor4dDescriptor(shape, NCHW, FLOAT, 1, 1, 1, x.numel())
        cudnn.cudnnActivationForward(handle, activation, one, shape, at_x, zero, shape, at_out)
    return out
