"""Whether a kernel's outputs agree with eager's, at a model's sizes and in little memory."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from harness.ops.calls import Call
from harness.ops.schema import Op
from harness.suite.answers import policy
from harness.suite.answers.answer import Answer
from harness.suite.eager import Unsupported

CHUNK = 1 << 24  # elements compared at once
MOST_JUDGED = 1 << 26  # elements; the board's rule needs several copies of a call in float64
ROUNDINGS = 4


def agree(op: Op, call: Call, got: list[Any], eager: list[Any]) -> bool:
    """`call` may be written to. Nearly every honest kernel is close; the board's rule decides the rest."""
    if close(op, call, got, eager):
        return True
    elements = sum(tensor.numel() for tensor in Call([*call.tensors(), eager], {}).tensors())
    # The board's rule leaves out scratch outputs, which PyTorch's backward kernels may read.
    if elements > MOST_JUDGED or op.stem in policy.SCRATCH:
        return False
    try:
        answer = Answer(op, call)
    except Unsupported:
        return False
    judged = len(answer.eager)
    return answer.fault(got[:judged]) is None and close(op, call, got[judged:], eager[judged:])


def close(op: Op, call: Call, got: list[Any], wanted: list[Any]) -> bool:
    arguments = op.defaults | op.named(*call)
    exact, asked = policy.is_exact(op, arguments), arguments.get("output_mask", ())
    return len(got) == len(wanted) and all(
        theirs is None or (at < len(asked) and not asked[at]) or _close(ours, theirs, exact)
        for at, (ours, theirs) in enumerate(zip(got, wanted, strict=True))
    )


def warm_up(device: torch.device) -> None:
    """CUDA loads each of the kernels that compare when it is first used, which takes 0.2 s in all."""
    for dtype in (torch.bfloat16, torch.float32):
        _close(torch.zeros(64, dtype=dtype, device=device), torch.ones(64, dtype=dtype, device=device), exact=False)


def _close(got: Any, wanted: torch.Tensor, exact: bool) -> bool:
    """Within one rounding in the 2-norm, and each element within four roundings of its size plus the typical size."""
    if not isinstance(got, torch.Tensor) or (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
        return False
    if got.device != wanted.device or not wanted.is_floating_point():
        return got.device == wanted.device and torch.equal(got, wanted)
    unit = 0 if exact else max(torch.finfo(wanted.dtype).eps, policy.WORKING_ERROR)
    floor = 0 if exact else torch.finfo(wanted.dtype).smallest_normal * unit
    for ours, theirs in _chunks(got, wanted):
        if torch.equal(ours, theirs):
            continue
        same = (ours == theirs) | (ours.isnan() & theirs.isnan())
        error = (ours.float() - theirs).abs_().masked_fill_(same, 0)
        size = theirs.float().abs().nan_to_num_(nan=0, posinf=0)
        # In units of the largest element, so that no square overflows or vanishes.
        scale = size.max().clamp_min(torch.finfo(torch.float32).tiny)
        error, size = error.sub_(floor).clamp_min_(0).div_(scale), size.div_(scale)
        norm = size.norm()
        allowed = size.add_(norm / math.sqrt(size.numel())).mul_(ROUNDINGS * unit)
        if not (error <= allowed).all() & (error.norm() <= unit * norm):
            return False
    return True


def _chunks(got: torch.Tensor, wanted: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    if got.numel() <= CHUNK:
        yield got, wanted
        return
    dim = max((d for d in range(got.ndim) if got.shape[d] > 1), key=got.stride)
    rows = max(CHUNK * got.shape[dim] // got.numel(), 1)
    for parts in zip(got.split(rows, dim), wanted.split(rows, dim), strict=True):
        yield from _chunks(*parts)
