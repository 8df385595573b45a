"""The comparison rule. Each costlier part of it is worked out only for outputs that the cheaper parts do not settle."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch

from harness.ops.calls import Call, torch_name
from harness.ops.schema import Op
from harness.suite.answers import policy, ties
from harness.suite.answers.reference import Reference, as_functional, evaluate, is_float
from harness.suite.fused.allowances import ALLOWANCES, with_blind_rows_at_zero
from harness.suite.index import VERSION

CHUNK = 1 << 22  # elements compared at once
ATOMIC_ROUNDINGS = 4
MOST_NOISE = 0.25  # of an output's largest element
BICUBIC = 2


class Answer:
    """The right outputs of one call. Raises Unsupported where eager refuses the call.

    `version` is that of the suite whose rule applies. None is the newest.
    """

    def __init__(self, op: Op, call: Call, version: int | None = None) -> None:
        self.op, self.call = op, call
        self.first_tie_wins = op.stem in ties.FIRST_WINS and (version or VERSION) > 1
        self.eager = evaluate(op, call)
        self.definition = op, call
        if op.variant == "out":  # some of eager's out= ops take the strides of `out` to be the input's
            self.definition = as_functional(op, call, version)
            self.eager = evaluate(*self.definition)
        self.fetched = self.eager
        self.arguments = op.defaults | op.named(*call)
        self.unspecified = policy.unspecified_outputs(op, self.arguments)
        self.exact = policy.is_exact(op, self.arguments)
        self.step = policy.is_step(op, self.arguments)

    def fetch(self) -> None:
        """Start copying eager's outputs to the host. Once the device is synchronised, most verdicts need it no more."""
        self.fetched = [output if output is None else output.to("cpu", non_blocking=True) for output in self.eager]

    @cached_property
    def reference(self) -> Reference:
        return Reference(*self.definition, self.eager)

    def fault(self, got: list[Any], interpreted: bool = False) -> str | None:
        """The first thing wrong with `got`, which has the form of `eager` and may lie on any device.

        An `interpreted` kernel was written for a GPU, where eager keeps a norm's statistics in float32.
        """
        if len(got) != len(self.eager):
            return f"expected {len(self.eager)} output{'s' * (len(self.eager) != 1)}, got {len(got)}"
        if interpreted and self.op.stem in policy.WIDE_STATISTICS and is_float(got[1]) and is_float(got[2]):
            got = [got[0], *(_narrowed(got[at], self.eager[at]) for at in (1, 2)), *got[3:]]
        checked = [index for index in range(len(got)) if index not in self.unspecified]
        for index in checked:
            if fault := _form_fault(got[index], self.eager[index]):
                return self._name(index) + fault
        if self.op.stem == "attention":
            got = with_blind_rows_at_zero(got, self.eager)
        if self.op.stem == "topk" and not self.arguments["sorted"] and got[0].numel() > 1:
            got = ties.in_eager_order(got, self.eager, self.arguments["dim"])
        for index in checked:
            if self.eager[index] is not None and (fault := self._value_fault(index, got[index])):
                return self._name(index) + fault
        return None

    def screen(self, index: int) -> tuple[float, float]:
        """(relative, absolute): an output with |got - eager| <= relative * |eager| + absolute meets the rule."""
        if index in self.unspecified:
            return 0.0, math.inf
        eager = self.eager[index]
        if self.exact or not is_float(eager):
            return 0.0, 0.0
        tiny = policy.TINY_F16 if eager.dtype == torch.float16 else policy.TINY
        floor = policy.FLOOR if self.op.stem in policy.FLOORED else 0
        return 2 * torch.finfo(eager.dtype).eps + policy.WORKING_ERROR, floor + tiny

    def noise(self, index: int) -> float:
        """What a quick comparison may allow every element of an output for cancellation.

        That is the most that any element gets, unless it would let an output of zeros through.
        """
        eager = self.eager[index]
        if self.exact or self.step or index in self.unspecified or not is_float(eager) or eager.numel() == 0:
            return 0.0
        largest = float(eager.double().nan_to_num(nan=0, posinf=0, neginf=0).abs().max())
        return min(float(self._cancellation(index).max()), MOST_NOISE * largest)

    def _name(self, index: int) -> str:
        return f"output {index}: " if len(self.eager) > 1 else ""

    def _value_fault(self, index: int, got: torch.Tensor) -> str | None:
        eager = (self.fetched if got.is_cpu else self.eager)[index].to(got.device)
        if torch.equal(got, eager):
            return None
        if index == ties.position_output(self.op, self.arguments, len(self.eager)):
            device = self.eager[index].device
            wrong = ties.wrong_positions(
                self.op, self.arguments, got.to(device), self.eager[index], self.first_tie_wins
            ).reshape(-1)
            advice = "each position once" if self.op.stem in ("topk", "sort") else "or a position tied with it"
            advice = "the first of equal elements" if self.first_tie_wins else advice
            return self._unequal(wrong.to(got.device), got, eager, f" ({advice})")
        if self.exact or not is_float(eager):
            wrong = (got != eager) & ~(got.isnan() & eager.isnan())
            return self._unequal(wrong.reshape(-1), got, eager, " exactly")
        return self._float_fault(index, got.reshape(-1), eager.reshape(-1))

    def _unequal(self, wrong: torch.Tensor, got: torch.Tensor, eager: torch.Tensor, advice: str) -> str | None:
        count = int(wrong.count_nonzero())
        if not count:
            return None
        first = int(wrong.view(torch.uint8).argmax())
        expected, found = (values.reshape(-1)[first].item() for values in (eager, got))
        text = f"{_place(first, got.shape)}: expected {expected}{advice}, got {found}{_share(count, len(wrong))}"
        return text + self._inputs_at(first, got.shape)

    def _float_fault(self, index: int, got: torch.Tensor, eager: torch.Tensor) -> str | None:
        relative, absolute = self.screen(index)
        flat: dict[str, torch.Tensor] = {}

        def part(name: str, whole: Callable[[], torch.Tensor], at: torch.Tensor) -> torch.Tensor:
            if name not in flat:
                flat[name] = whole().reshape(-1)
            return flat[name][at.to(flat[name].device)].to(at.device, torch.float64)

        for start in range(0, len(got), CHUNK):
            ours, theirs = (values[start : start + CHUNK].double() for values in (got, eager))
            doubtful = (~_close(ours, theirs, relative * theirs.abs() + absolute)).nonzero()[:, 0]
            if not len(doubtful):
                continue
            ours, theirs, at = ours[doubtful], theirs[doubtful], doubtful + start
            ref = part("reference", lambda: self.reference.values[index], at)
            tolerance = relative * ref.abs() + absolute
            if not self.step:
                tolerance += 2 * (theirs - ref).abs().nan_to_num(nan=0, posinf=0)
            if of_slope := policy.slope_floor(self.op):
                grad = part("grad", lambda: self.call.args[0].expand_as(self.eager[index]), at)
                tolerance += of_slope * grad.abs().nan_to_num(nan=0, posinf=0)
            right = _meets(ours, ref, tolerance, got.dtype)
            if not self.step and not right.all():
                tolerance += part("cancellation", lambda: self._cancellation(index), at)
                right = _meets(ours, ref, tolerance, got.dtype)
            if self.op.backward and (both := ~right & ~ours.isfinite() & ~ref.isfinite()).any():
                # An infinite gradient times a slope near zero is inf, -inf or NaN, by the slope's last bit.
                right |= both & part("finite", lambda: self.reference.with_finite_gradients[index], at).isfinite()
            if not right.all():
                first = int((~right).nonzero()[0])
                place = _place(int(at[first]), self.eager[index].shape)
                expected, found, allowed = float(ref[first]), float(ours[first]), float(tolerance[first])
                text = f"{place}: expected {expected:.9g}, got {found:.9g}"
                if math.isfinite(expected) and math.isfinite(found):
                    text += f"; the error is {abs(found - expected):.3g} and the tolerance {allowed:.3g}"
                text += _share(int((~right).sum()), len(got)) if len(got) <= CHUNK else ""
                return text + self._inputs_at(int(at[first]), self.eager[index].shape)
        return None

    def _inputs_at(self, position: int, shape: torch.Size) -> str:
        """For an op that works element by element, the values that led to an element of an output."""
        if not policy.is_elementwise(self.op):
            return ""
        op, call = self.definition
        place = tuple(map(int, np.unravel_index(position, shape))) if shape else ()
        inputs = {name: value for name, value in op.named(*call).items() if isinstance(value, torch.Tensor)}
        try:
            values = [f"{name} is {tensor.expand(shape)[place].item():.9g}" for name, tensor in inputs.items()]
        except RuntimeError:  # an argument, such as a scratch buffer, that does not broadcast
            return ""
        return f", where {' and '.join(values)}" if values else ""

    @cached_property
    def _allowances(self) -> list[torch.Tensor]:
        return ALLOWANCES[self.op.functional](self.reference.call, self.eager[0].dtype)

    def _cancellation(self, index: int) -> torch.Tensor:
        if self.op.functional in ALLOWANCES:
            return self._allowances[index]
        noise: torch.Tensor = self.reference.noise[index]
        dtype = self.eager[index].dtype
        if self.op.stem == "grid_sampler_2d_backward" and index == 1:
            noise = noise + policy.WORKING_ERROR * _bicubic_slope_terms(self.arguments).to(noise.device)
        if self.op.stem == "glu_backward":
            noise = noise + policy.FLOOR * _glu_gate_terms(self.arguments).to(noise.device)
        if dtype not in (torch.float16, torch.bfloat16):
            return noise
        if self.op.stem in policy.PRODUCTS:
            counts: torch.Tensor = self.reference.term_counts[index]
            return noise * (1 + counts / policy.TERMS_PER_NOISE)
        if self.op.stem in policy.ATOMIC:
            # Where the terms' weights differ in sign, N measures their size better than their plain sum does.
            terms = torch.maximum(self.reference.magnitudes[index], noise / policy.WORKING_ERROR)
            return noise + ATOMIC_ROUNDINGS * torch.finfo(dtype).eps * terms
        return noise


def _glu_gate_terms(arguments: dict[str, Any]) -> torch.Tensor:
    """What multiplies `1 - sigmoid(gate)`, which keeps little more than the sigmoid's last bit for a large gate."""
    x, gate = arguments["self"].double().chunk(2, arguments["dim"])
    terms = (arguments["grad_output"] * x * gate.sigmoid()).abs().nan_to_num(nan=0, posinf=0)
    return torch.cat([torch.zeros_like(terms), terms], arguments["dim"])


def _bicubic_slope_terms(arguments: dict[str, Any]) -> torch.Tensor:
    """Their typical size. Past a border all taps read one pixel, so the terms cancel however the inputs are shaken."""
    image, grad = (arguments[name].double().abs().nan_to_num(0, 0) for name in ("input", "grad_output"))
    terms: torch.Tensor = (grad * image.mean((2, 3), keepdim=True)).sum(1)[..., None]
    return terms * terms.new_tensor(image.shape[:1:-1]) * (0.5 if arguments["interpolation_mode"] == BICUBIC else 0)


def _narrowed(got: torch.Tensor, eager: torch.Tensor) -> torch.Tensor:
    return got.to(eager.dtype) if got.dtype == torch.float32 else got


def _close(got: torch.Tensor, expected: torch.Tensor, tolerance: torch.Tensor) -> torch.Tensor:
    within = ((got - expected).abs() <= tolerance) & expected.isfinite()
    return within | (got == expected) | (got.isnan() & expected.isnan())


def _meets(got: torch.Tensor, ref: torch.Tensor, tolerance: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    overflows = got.isinf() & (got.sign() == ref.sign()) & (ref.abs() + tolerance > torch.finfo(dtype).max)
    return _close(got, ref, tolerance) | overflows


def _form_fault(got: Any, eager: torch.Tensor | None) -> str | None:
    if eager is None:
        return None if got is None else f"expected None, got {type(got).__name__}"
    if not isinstance(got, torch.Tensor):
        return f"expected a tensor, got {'None' if got is None else type(got).__name__}"
    if got.shape != eager.shape:
        return f"expected shape {list(eager.shape)}, got {list(got.shape)}"
    if got.dtype != eager.dtype:
        return f"expected dtype {torch_name(eager.dtype)}, got {torch_name(got.dtype)}"
    return None


def _place(position: int, shape: torch.Size) -> str:
    return f"element {[int(at) for at in np.unravel_index(position, shape)]}" if shape else "the value"


def _share(wrong: int, count: int) -> str:
    return f" ({wrong:,} of {count:,} elements wrong)" if count > 1 else ""
