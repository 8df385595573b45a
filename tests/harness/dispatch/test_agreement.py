import pytest
import torch

from harness.dispatch import agreement
from harness.ops.calls import Call
from harness.suite.index import load_suite


def agree(op, args, got, eager):
    return agreement.agree(load_suite().ops[op], Call(args, {}), got, eager)


def test_warming_up_makes_every_call_that_a_comparison_makes():
    def calls(function, *args):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
            function(*args)
        return {event.name for event in profiler.events()}

    x = torch.randn(99).bfloat16()
    compared = calls(agree, "gelu.default", [x], [x * 1.004], [x])
    assert "aten::linalg_vector_norm" in compared
    assert compared <= calls(agreement.warm_up, torch.device("cpu"))


def with_last(tensor, value):
    changed = tensor.clone()
    changed[-1, -1] = value
    return changed


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("scale", [1e-2, 1, 30])
def test_another_order_of_summing_agrees_and_a_fault_in_one_element_or_in_all_does_not(monkeypatch, dtype, scale):
    monkeypatch.setattr(agreement, "CHUNK", 100)
    a, b = (torch.randn(32, 32, generator=torch.Generator().manual_seed(n)).mul(scale).to(dtype) for n in (0, 1))
    eager, honest = a @ b, (a.double() @ b.double()).to(dtype)
    wrong = [honest * 1.03, with_last(honest, 20 * scale**2), with_last(honest, torch.nan), honest.double(), honest[1:]]
    assert [agree("mm.default", [a, b], [got], [eager]) for got in (honest, *wrong, None)] == [True, *[False] * 6]


def test_infinities_and_nans_must_be_eagers():
    x = torch.tensor([[torch.nan, 1.0, torch.inf]])
    got = [x.exp() * (1 + 1e-7), with_last(x.exp(), -torch.inf), with_last(x.exp(), 1.0)]
    assert [agree("exp.default", [x], [one], [x.exp()]) for one in got] == [True, False, False]


def test_a_copy_must_be_exact():
    x = torch.randn(4, 4)
    assert agree("clone.default", [x], [x.clone()], [x]) and not agree("clone.default", [x], [x * (1 + 1e-6)], [x])


def test_the_boards_rule_allows_either_of_two_tied_positions():
    x = torch.tensor([[1.0, 5.0, 5.0]])
    eager = list(x.topk(1))
    found = [agree("topk.default", [x, 1], [eager[0], torch.tensor([[at]])], eager) for at in range(3)]
    assert found == [False, True, True]
