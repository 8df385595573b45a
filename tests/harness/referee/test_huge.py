"""Whether a kernel is right past element 2^31 is a fact beside its verdict."""

import pytest
import torch

from harness.backend import read_backend, read_files
from harness.ops.huge import fill_by_repeating, last_blocks
from harness.referee import new_plan
from harness.referee.checking import huge

GATHERING_RELU = """
import numpy as np, torch

def relu_kernel_impl(x):
    if not x.numel():
        return torch.empty_like(x)
    span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride()))
    at = np.zeros(x.shape, np.OFFSET)
    for index, step in zip(np.indices(x.shape, np.OFFSET), x.stride()):
        at += index * np.OFFSET(step)
    return torch.from_numpy(np.asarray(np.maximum(x.as_strided([span], [1]).numpy()[at], 0)))
"""
FLAT_RELU = """
import triton, triton.language as tl

@triton.jit
def relu(x, out, count, BLOCK: tl.constexpr):
    at = tl.program_id(0).to(tl.OFFSET) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < count)
    tl.store(out + at, tl.where(value < 0, 0, value), at < count)

def relu_kernel_impl(x):
    out = x.new_empty(x.shape)
    relu[(triton.cdiv(x.numel(), 1024),)](x.contiguous(), out, x.numel(), 1024)
    return out
"""


def judged(referee, source, tracks, **fields):
    backend = read_files({"relu/relu_implementation.py": source}, "example")
    return referee.evaluate(backend, new_plan(backend, ["relu"], tracks, timing=False, **fields)).results


@pytest.mark.parametrize(("offset", "right"), [("int32", False), ("int64", True)])
def test_offsets_from_strides_must_have_64_bits(referee_on, offset, right):
    (result,) = judged(referee_on("cpu"), GATHERING_RELU.replace("OFFSET", offset), ["f32"])
    assert (result.verdict, result.huge, bool(result.huge_reason)) == ("verified", right, not right), result.huge_reason


@pytest.mark.gpu
@pytest.mark.parametrize(("offset", "right"), [("int32", False), ("int64", True)])
def test_a_gpu_also_tries_dense_tensors_and_a_crash_there_costs_no_verdict(referee_on, offset, right):
    results = judged(referee_on("cuda"), FLAT_RELU.replace("OFFSET", offset), ["bf16", "f16"])
    assert [(result.verdict, result.huge) for result in results] == [("verified", right)] * 2, results[0].huge_reason


@pytest.mark.parametrize(("shortages", "right"), [(1, True), (2, None)])
def test_a_huge_call_that_lacked_memory_is_made_again_once_the_other_runners_are_gone(
    referee_on, monkeypatch, shortages, right
):
    real, runners, others_alive = huge.try_case, {}, []

    def short_at_first(runner, *arguments):
        runners[runner.op.stem] = runner
        if runner.op.stem == "relu" and len(others_alive) < 2:
            others_alive.append("neg" not in runners or bool(runners["neg"].running.pid))
            if len(others_alive) == 2:
                assert not runner.running.pid, "it still holds what the failed call took"
            if len(others_alive) <= shortages:
                raise torch.OutOfMemoryError
        return real(runner, *arguments)

    monkeypatch.setattr(huge, "try_case", short_at_first)
    backend = read_backend("fixtures/backends/numpy")
    relu, neg = referee_on("cpu").evaluate(backend, new_plan(backend, ["relu", "neg"], ["f32"], timing=False)).results
    assert (relu.huge, neg.huge, others_alive) == (right, True, [True, False])


def test_it_is_unknown_where_it_was_not_tried(referee_on):
    source = GATHERING_RELU.replace("OFFSET", "int64")
    assert judged(referee_on("cpu"), source, ["f32"], suite=1)[0].huge is None
    assert judged(referee_on("cpu"), source.replace("maximum", "minimum"), ["f32"])[0].huge is None


def test_a_block_is_repeated_along_each_dimension():
    block, tensor = torch.arange(6.0).view(2, 1, 3), torch.empty(6, 2, 4).permute(2, 1, 0)
    fill_by_repeating(tensor, block)
    assert torch.equal(tensor, block.repeat(2, 2, 2))
    assert torch.equal(last_blocks([tensor], [block.shape])[0], block)
