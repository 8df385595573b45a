"""The quick comparison: it compares every element of every timed output with eager's, at the speed of memory."""

import math
from functools import cache

import torch

from harness.ops.tensors import dtype_of
from harness.referee.timing.placement import Output
from harness.referee.timing.sampling import Sample

CHUNK = {"cuda": 1 << 24, "cpu": 1 << 16}


def excess(got: Output, expected: Output, count: int, relative: float) -> list[float]:
    """For each call, the most by which |got - expected| passes relative * |expected|. Infinite for unequal
    integers, and for a NaN or infinity in one of them alone."""
    layout, dtype = got.layout, dtype_of(got.layout)
    size = math.prod(layout.shape)
    if got.memory.is_cuda and layout == expected.layout and layout.span == size * layout.item_size:
        from harness.referee.timing.closeness_kernel import fused_excess

        dtype = torch.uint8 if dtype is torch.bool else dtype
        memories = got.memory.view(dtype), expected.memory.view(dtype)
        worst = fused_excess(*memories, got.starts[:count], expected.starts[:count], size, relative)
    else:
        worst = torch.stack([excess_of(got.of(call), expected.of(call), relative) for call in range(count)])
    return worst.tolist()


@cache
def warm_up(device: torch.device) -> None:
    """Triton's first launch in a process takes over a second."""
    from harness.referee.timing.closeness_kernel import fused_excess

    values = torch.zeros(1, dtype=torch.bfloat16, device=device)
    starts = torch.zeros(1, dtype=torch.int64, device=device)
    fused_excess(values, values, starts, starts, 1, 0.0)


def sample_excess(sample: Sample, expected: Output, relative: float) -> list[float]:
    theirs = expected.memory.view(sample.values.dtype).take(expected.locate(sample.positions))
    return excesses(sample.values, theirs, relative).amax(1).tolist()


def excess_of(got: torch.Tensor, expected: torch.Tensor, relative: float) -> torch.Tensor:
    if not got.is_cuda and torch.equal(got, expected):
        return torch.zeros(())
    chunk = CHUNK[got.device.type]
    pairs = zip(got.reshape(-1).split(chunk), expected.reshape(-1).split(chunk), strict=True)
    return torch.stack([excesses(ours, theirs, relative).max() for ours, theirs in pairs]).max()


def excesses(got: torch.Tensor, expected: torch.Tensor, relative: float) -> torch.Tensor:
    same = got == expected
    if not got.is_floating_point():
        return torch.where(same, 0, math.inf)
    wide = torch.promote_types(got.dtype, torch.float32)
    over = (got.to(wide) - expected).abs_().sub_(expected.abs(), alpha=relative).nan_to_num_(math.inf, math.inf)
    return over.masked_fill_(same | (got.isnan() & expected.isnan()), 0).clamp_(min=0).float()
