"""An op's outputs as eager gives them, in float64, and under slightly changed inputs."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any

import torch

from harness.ops.binding import outputs_of
from harness.ops.calls import Call, leaves
from harness.ops.schema import Op
from harness.suite.answers.policy import WORKING_ERROR
from harness.suite.eager import Unsupported, run_eager
from harness.suite.index import load_suite

RERUNS = 8
SELECTORS = {"condition", "mask", "index", "indices"}
WHOLE_NUMBERS = {"n"}  # a polynomial's degree, which PyTorch takes as floats and truncates

Change = Callable[[str, torch.Tensor], torch.Tensor]


def evaluate(op: Op, call: Call) -> list[Any]:
    """Eager's outputs. The call stays as it was."""
    if written := {param.name for param in op.params if param.written}:
        call = changed(op, call, lambda name, tensor: _copy(tensor) if name in written else tensor)
    return outputs_of(op, call, run_eager(op.name, call))


def as_functional(op: Op, call: Call, version: int | None = None) -> tuple[Op, Call]:
    """An in-place or out= call as a call of its functional op, whose outputs have the same order."""
    functional = load_suite(version).ops[op.functional]
    names = {param.name for param in functional.params}
    return functional, Call(call.args, {name: value for name, value in call.kwargs.items() if name in names})


def changed(op: Op, call: Call, change: Change) -> Call:
    """The call with each tensor replaced by `change(parameter name, tensor)`."""

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [visit(name, item) for item in value]
        return change(name, value) if isinstance(value, torch.Tensor) else value

    args = [visit(param.name, value) for param, value in zip(op.params, call.args, strict=False)]
    return Call(args, {name: visit(name, value) for name, value in call.kwargs.items()})


def widened(op: Op, call: Call, dtype: torch.dtype, integers: bool = False) -> Call:
    """The call with its floats, and the dtypes that it asks for, as `dtype`."""

    def tensor(name: str, given: torch.Tensor) -> torch.Tensor:
        return given.to(dtype) if given.is_floating_point() or (integers and name not in SELECTORS) else given

    def other(name: str, value: Any) -> Any:
        if name == "half_to_float":
            return False
        return dtype if isinstance(value, torch.dtype) and value.is_floating_point else value

    args, kwargs = changed(op, call, tensor)
    args = [other(param.name, value) for param, value in zip(op.params, args, strict=False)]
    return Call(args, {name: other(name, value) for name, value in kwargs.items()})


def is_float(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point()


class Reference:
    """The op in float64: on the host if the device refuses it. Where both do, eager's own answer stands in."""

    def __init__(self, op: Op, call: Call, eager: list[Any]) -> None:
        self.op, self.call, self.values = op, call, eager
        only_integers = not any(is_float(value) for value in leaves(call.args))
        for on_host, integers in product((False, True), (only_integers, not only_integers)):
            wide = widened(op, call.map(torch.Tensor.cpu) if on_host else call, torch.float64, integers)
            try:
                values = evaluate(op, wide)
            except Unsupported:
                continue
            if all(v.dtype == torch.float64 for v in values if is_float(v)):
                self.call, self.values = wide, values
                break

    @cached_property
    def noise(self) -> list[Any]:
        """N for each float output: how far each element moves, as an RMS, when the inputs are slightly off."""
        squares = [torch.zeros_like(value, dtype=torch.float64) if is_float(value) else None for value in self.values]
        generators: dict[torch.device, torch.Generator] = {}

        def shaken(name: str, tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point() or name in WHOLE_NUMBERS:
                return tensor
            if tensor.device not in generators:
                generators[tensor.device] = torch.Generator(tensor.device).manual_seed(0)
            unit = torch.randn(tensor.shape, device=tensor.device, generator=generators[tensor.device])
            moved = torch.mul(tensor, unit.to(tensor.dtype).mul_(WORKING_ERROR).add_(1))
            # A probability over 1 would trip an assertion on the device.
            bounded = self.op.stem in ("binary_cross_entropy", "binary_cross_entropy_backward")
            return moved.clamp_(max=1) if bounded and name in ("self", "target") else moved

        for _ in range(RERUNS):
            rerun = evaluate(self.op, changed(self.op, self.call, shaken))
            for total, value, moved in zip(squares, self.values, rerun, strict=True):
                if total is not None:
                    total += (moved - value).double().square_().nan_to_num_(nan=0, posinf=0)
        return [None if total is None else total.div_(RERUNS).sqrt_() for total in squares]

    @cached_property
    def magnitudes(self) -> list[Any]:
        """For an op that sums terms: the sum of their sizes."""

        def size(name: str, tensor: torch.Tensor) -> torch.Tensor:
            return tensor.abs() if tensor.is_floating_point() and name != "grid" else tensor

        values = evaluate(self.op, changed(self.op, self.call, size))
        return [value.abs().nan_to_num(nan=0, posinf=0) if is_float(value) else None for value in values]

    @cached_property
    def term_counts(self) -> list[Any]:
        """For a matrix product or a convolution: how many terms each element sums."""
        ones = changed(self.op, self.call, lambda _, tensor: torch.ones_like(tensor) if is_float(tensor) else tensor)
        unscaled = {name: value for name, value in ones.kwargs.items() if name not in ("alpha", "beta")}
        return evaluate(self.op, Call(ones.args, unscaled))

    @cached_property
    def with_finite_gradients(self) -> list[Any]:
        """For a backward op: its outputs, were each infinite gradient 1 or -1."""

        def finite(name: str, tensor: torch.Tensor) -> torch.Tensor:
            return tensor.where(~tensor.isinf(), tensor.sign()) if name.startswith("grad") else tensor

        return evaluate(self.op, changed(self.op, self.call, finite))


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride()).copy_(tensor)
