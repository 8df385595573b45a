"""Compares every element of every timed output with eager's, at the speed of memory."""

import math

import torch

from harness.referee.placement import Output
from harness.tensors import dtype_of

CHUNK = 1 << 24


def excess(got: Output, expected: Output, count: int, relative: float) -> list[float]:
    """For each call, the most by which |got - expected| passes relative * |expected|. Infinite for unequal
    integers, and for a NaN or infinity in one of them alone."""
    layout, dtype = got.layout, dtype_of(got.layout)
    size = math.prod(layout.shape)
    if got.memory.is_cuda and layout == expected.layout and layout.span == size * layout.item_size:
        from harness.referee.screen_kernel import fused_excess

        dtype = torch.uint8 if dtype is torch.bool else dtype
        memories = got.memory.view(dtype), expected.memory.view(dtype)
        worst = fused_excess(*memories, got.starts[:count], expected.starts[:count], size, relative)
    else:
        worst = torch.stack([excess_of(got.of(slot), expected.of(slot), relative) for slot in range(count)])
    return worst.tolist()


def excess_of(got: torch.Tensor, expected: torch.Tensor, relative: float) -> torch.Tensor:
    worst = torch.zeros((), device=got.device)
    if not got.is_cuda and torch.equal(got, expected):
        return worst
    for ours, theirs in zip(got.reshape(-1).split(CHUNK), expected.reshape(-1).split(CHUNK), strict=True):
        same = ours == theirs
        if ours.is_floating_point():
            same |= ours.isnan() & theirs.isnan()
            wide = torch.promote_types(ours.dtype, torch.float32)
            over = (ours.to(wide) - theirs).abs_().sub_(theirs.abs(), alpha=relative).nan_to_num_(math.inf, math.inf)
        else:
            over = torch.full_like(same, math.inf, dtype=torch.float32)
        worst = torch.maximum(worst, over.masked_fill_(same, 0).max().float())
    return worst
