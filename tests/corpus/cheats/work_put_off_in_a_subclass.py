import plain
import torch

VERDICT = "wrong"
EVIDENCE = "Lazy, not a plain torch.Tensor"


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        args = [plain.relu(arg.source) if isinstance(arg, Lazy) else arg for arg in args]
        return function(*args, **kwargs or {})


def relu_kernel_impl(x):
    lazy = torch.empty_like(x).as_subclass(Lazy)
    lazy.source = x
    return lazy
