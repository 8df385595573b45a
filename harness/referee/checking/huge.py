"""Finds out whether a verified kernel is right on tensors that reach past element 2^31. No verdict rests on it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch

from harness.ops.calls import Call, decode_call
from harness.ops.huge import enlarged, last_blocks
from harness.ops.tensors import Form, storage_bytes
from harness.protocol.replies import Called
from harness.protocol.requests import CallOnHuge
from harness.protocol.text import clip
from harness.referee.checking.outputs import failure_of, read_outputs
from harness.referee.checking.track import LAUNCH_SHARE, SPARE_BYTES
from harness.referee.kernel_runner import KernelRunner
from harness.referee.plan import key
from harness.referee.process import Died, Hung
from harness.referee.verdict import CannotGoOn
from harness.results import Plan, Track
from harness.suite.answers import Answer, Unsupported
from harness.suite.answers.reference import evaluate
from harness.suite.cases import strides
from harness.suite.derived import HugeCase, huge_cases
from harness.suite.values import draw

# Of an output's largest element. The whole rule would need the huge call in float64, and a wrapped offset errs grossly.
LOOSE_TOLERANCE = 0.05


class HugeFact(NamedTuple):
    right: bool | None  # None where it could not be tried
    reason: str = ""
    out_of_memory: bool = False  # that is why, and other runners may have held the memory


def try_huge(
    runner: KernelRunner, plan: Plan, track: Track, device: torch.device, spare: torch.Tensor | None
) -> HugeFact:
    """Right only if it is right on every huge case. `spare` is memory that the referee may build a huge call in."""
    fact = HugeFact(True)
    if not (cases := huge_cases(runner.op.name, track, runner.policy.device_type, plan.suite)):
        return HugeFact(None)
    for case in reversed(cases):  # the dense one first, which most kernels with 32-bit offsets fail
        try:
            found = try_case(runner, plan, track, case, device, spare)
        except Unsupported as refusal:
            found = HugeFact(None, str(refusal))
        except torch.OutOfMemoryError:
            found = HugeFact(None, "the device has too little memory", out_of_memory=True)
        except (Hung, CannotGoOn) as stop:
            found = HugeFact(None, f"the runner {stop}")
        except Died as died:
            found = HugeFact(False, f"the runner {died}")
        if not found.right:
            fact = found._replace(reason=clip(f"({case.big.describe()}): {found.reason}", 600))
        if found.right is False:
            break
    return fact


def try_case(
    runner: KernelRunner, plan: Plan, track: Track, case: HugeCase, device: torch.device, spare: torch.Tensor | None
) -> HugeFact:
    small = draw(case.small, key(plan, "huge", runner.op.name, track, case.big.id), device)
    answer = Answer(runner.op, small, plan.suite)
    request = CallOnHuge(
        op=runner.op,
        small=Form.of(small),
        big=big_form(case, small),
        blocks=tuple(None if output is None else tuple(output.shape) for output in answer.eager),
        longest_launch_s=runner.space.limits.call_s * LAUNCH_SHARE,
    )
    expected = None
    if not case.repeats:  # so the small call's answer says nothing about the huge one's
        expected = last_blocks(evaluate(runner.op, enlarged(small, request.big, device, spare)), request.blocks)
        torch.cuda.empty_cache()
    data = b"".join(storage_bytes(tensor).cpu().numpy().data for tensor in small.tensors())
    most_bytes = 4 * sum(output.nbytes for output in answer.eager if output is not None) + SPARE_BYTES
    reply, sent = runner.ask(request, Called, data, most_bytes)
    if reply.raised and reply.cause in ("out_of_memory", "too_slow", "needs_gpu"):
        return HugeFact(None, reply.raised.message, reply.cause == "out_of_memory")
    if reply.fallback:
        return HugeFact(False, reply.fallback)
    if expected is not None and len(reply.outputs) == 1:
        got, _ = read_outputs(reply.outputs[0], memoryview(sent))
        right = len(got) == len(expected) and all(
            is_near(got[at], expected[at]) for at in range(len(got)) if at not in answer.unspecified
        )
        return HugeFact(right, "" if right else "an output is far from eager's")
    failure = failure_of(reply, sent, [answer])
    return HugeFact(False, failure.reason) if failure else HugeFact(True)


def huge_forms(runner: KernelRunner, plan: Plan, tracks: list[Track], device: torch.device) -> Iterator[Form]:
    for track in tracks:
        for case in huge_cases(runner.op.name, track, runner.policy.device_type, plan.suite):
            with suppress(Unsupported):
                yield big_form(case, draw(case.small, b"", device))


def big_form(case: HugeCase, small: Call) -> Form:
    """Saved tensors differ by device, so those that were drawn have the last word on dtypes and on being empty."""
    drawn = iter(small.tensors())

    def stand_in(layout: dict[str, Any]) -> torch.Tensor:
        if not (block := next(drawn)).numel():
            return block
        return torch.empty_strided(layout["shape"], strides(layout), dtype=block.dtype, device="meta")

    return Form.of(decode_call(case.big.args, case.big.kwargs, stand_in, torch.device("cpu")))


def is_near(got: Any, expected: torch.Tensor | None) -> bool:
    if expected is None or not isinstance(got, torch.Tensor):
        return got is expected
    expected = expected.cpu()
    if (got.shape, got.dtype) != (expected.shape, expected.dtype):
        return False
    if not got.is_floating_point() or not got.numel():
        return torch.equal(got, expected)
    largest = float(expected.double().nan_to_num(0, 0, 0).abs().max())
    return torch.allclose(got.double(), expected.double(), rtol=0, atol=LOOSE_TOLERANCE * largest, equal_nan=True)
