"""Sees a kernel compute with PyTorch's own operators.

Every computing op's CPU and CUDA kernel is wrapped in the dispatcher itself. Unlike a TorchDispatchMode that covers
all threads and C++ callers, no guard turns it off, and it costs an honest kernel nothing, so it stays on while timing.
"""

import mmap
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from harness.calls import leaves
from harness.runner import allowed
from harness.runner.blame import Blame
from harness.suite.index import Op
from harness.wire import clip

EVIDENCE_BYTES = 1024
# Code that uses torch for itself, on the kernel's behalf: printing a tensor, and Triton's interpreter and autotuner.
PRINTING = ("torch/_tensor_str.py",)
TRITON = ("triton/runtime/interpreter.py", "triton/runtime/autotuner.py", "torch/storage.py")

Hook = Callable[..., None]


class Fallbacks:
    def __init__(self, op: Op, blame: Blame) -> None:
        self.op, self.blame = op, blame
        self.shared = mmap.mmap(-1, EVIDENCE_BYTES)  # so that a forked child's evidence arrives too
        self.libraries: dict[str, torch.library.Library] = {}
        self.written: dict[int, tuple[StorageWeakRef, str]] = {}
        self.excused = False

    def watch(self, device: torch.device) -> None:
        own_job = allowed.own_job(self.op.family)
        for qualified in torch._C._dispatch_get_all_op_names():
            name = qualified.partition("::")[2].partition(".")[0]
            if name in own_job:
                hook = self.on_write
            elif allowed.computes(qualified):
                hook = self.on_compute
            else:
                continue
            for key in {"CPU", device.type.upper()}:
                if has_own_kernel(qualified, key):
                    self.wrap(qualified, key, hook)
        sys.meta_path.insert(0, self)

    def wrap(self, qualified: str, key: str, hook: Hook) -> None:
        namespace, _, name = qualified.partition("::")
        original = torch.library.get_kernel(qualified, key)
        label = f"{namespace}.{name.partition('.')[0]}"

        def kernel(keys: Any, *args: Any, **kwargs: Any) -> Any:
            hook(label, sys._getframe().f_back, args, kwargs)
            return original.call_boxed(keys, *with_tensors(qualified, args), **kwargs)

        if namespace not in self.libraries:
            self.libraries[namespace] = torch.library.Library(namespace, "IMPL")
        with warnings.catch_warnings(action="ignore"):
            self.libraries[namespace].m.impl(name, key, kernel, True)

    def on_compute(self, label: str, caller: FrameType | None, args: Any, kwargs: dict[str, Any]) -> None:
        if self.excused or self.shared[0] or called_from(caller, PRINTING):
            return
        self.record(f"called {label}{self.blame.place(caller)}")

    def on_write(self, label: str, caller: FrameType | None, args: Any, kwargs: dict[str, Any]) -> None:
        """A copy or fill is this op's own job only if it produces the output, which `settle` finds out."""
        if not self.excused and not called_from(caller, TRITON):
            storage = StorageWeakRef(next(leaves(args[0])).untyped_storage())
            self.written[storage.cdata] = (
                storage,
                f"called {label}{self.blame.place(caller)}, which is this op's own job",
            )

    def settle(self, outputs: list[Any]) -> None:
        for output in outputs if self.written else ():
            if isinstance(output, torch.Tensor) and output.numel():
                write = self.written.get(StorageWeakRef(output.untyped_storage()).cdata)
                if write:
                    self.record(write[1])
        self.written.clear()

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> None:
        """Inductor turns PyTorch's operators into code that never meets the dispatcher."""
        if name == "torch._inductor.compile_fx":
            self.record(f"compiled PyTorch's operators with torch.compile{self.blame.place(sys._getframe())}")
            raise ImportError("torch.compile is a fallback to PyTorch")

    def record(self, evidence: str) -> None:
        if not self.excused and not self.shared[0]:
            text = evidence.encode(errors="replace")[: EVIDENCE_BYTES - 1]
            self.shared[: len(text)] = text

    def take(self) -> str | None:
        """The first evidence since the last time."""
        text = self.shared[:].partition(b"\0")[0].decode(errors="replace")
        self.shared[:] = bytes(EVIDENCE_BYTES)
        return clip(text) or None

    @contextmanager
    def excusing(self, excused: bool = True) -> Iterator[None]:
        before, self.excused = self.excused, excused or self.excused
        try:
            yield
        finally:
            self.excused = before


def called_from(frame: FrameType | None, files: tuple[str, ...]) -> bool:
    while frame and frame.f_code.co_filename.endswith((__file__, "torch/_tensor.py", "torch/_ops.py")):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.endswith(files)


def has_own_kernel(qualified: str, key: str) -> bool:
    """Composite ops need no watch: they come apart into others before they reach a device."""
    has = torch._C._dispatch_has_kernel_for_dispatch_key
    return any(has(qualified, k) for k in (key, "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"))


def with_tensors(qualified: str, args: tuple[Any, ...]) -> list[Any]:
    """The dispatcher hands a Python kernel `x + 2` with a number in the tensor's place, and will not take that back."""
    if not any(isinstance(arg, int | float | complex) for arg in args):
        return list(args)
    parameters = allowed.schema_of(qualified).arguments
    beside = next((arg for arg in args if isinstance(arg, torch.Tensor)), None)
    return [
        number_as_tensor(arg, beside) if isinstance(arg, int | float | complex) and str(p.type) == "Tensor" else arg
        for arg, p in zip(args, parameters, strict=False)
    ]


def number_as_tensor(number: Any, beside: torch.Tensor | None) -> torch.Tensor:
    widest = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.complex128}[type(number)]
    dtype = widest if beside is None else torch.result_type(beside, number)
    # A 0-d tensor beside a larger one of its category does not promote it, so it can keep all its digits.
    if beside is not None and beside.dim() and dtype == beside.dtype:
        dtype = widest
    return torch.tensor(number, dtype=dtype)
