"""Kernels that the rule must accept and refuse, on the suite's own cases where it has them."""

import math

import numpy as np
import pytest
import torch
from torch._decomp import get_decompositions

from harness.ops.binding import bind, outputs_of
from harness.ops.calls import Call
from harness.suite.answers import Answer, Unsupported, policy
from harness.suite.cases import load_cases
from harness.suite.index import load_suite
from harness.suite.values import draw

FLOATS = ("bf16", "f16", "f32")


def faults(name, kernel, track="f32", device="cpu"):
    """The cases that refuse a kernel, with the reason."""
    op, found, judged = load_suite().ops[name], {}, 0
    for case in load_cases(name, track):
        try:
            answer = Answer(op, draw(case, case.id.encode(), device))
        except Unsupported:
            continue
        judged += 1
        call = draw(case, case.id.encode(), device)
        if fault := answer.fault(outputs_of(op, call, bind(kernel, op)(*call.args, **call.kwargs))):
            found[case.id] = fault
    assert judged >= 40
    return found


def kinds(found):
    return {case.partition("-")[0] for case in found}


def answer_to(name, *args, **kwargs):
    return Answer(load_suite().ops[name], Call(list(args), kwargs))


def randn(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(dtype)


@pytest.mark.parametrize("track", FLOATS)
def test_a_sum_accumulated_in_float64_is_accepted(track, device):
    def kernel(x, dim, keepdim=False, dtype=None):
        return x.double().sum(dim, keepdim).to(dtype or x.dtype)

    assert faults("sum.dim_IntList", kernel, track, device) == {}


def product_in_steps(a, b, rounded):
    """Sixteen terms at a time, as tensor cores take them."""
    steps = torch.einsum("msk,skn->smn", a.double().unflatten(1, (-1, 16)), b.double().unflatten(0, (-1, 16))).numpy()
    total = np.zeros_like(steps[0])
    for step in steps:
        total = rounded(total + step)
    return torch.from_numpy(total).to(a.dtype)


def towards_zero_in_float32(values):
    return (values.view(np.int64) & -(1 << 29)).view(np.float64)


def test_a_long_product_may_round_as_tensor_cores_do_but_not_in_half_precision(monkeypatch):
    a, b = randn(2, 12, 262144, dtype=torch.float16)
    answer, honest = answer_to("mm.default", a, b.T), product_in_steps(a, b.T, towards_zero_in_float32)
    assert answer.fault([honest]) is None
    assert answer.fault([product_in_steps(a, b.T, np.float16)])
    assert answer.fault([product_in_steps(a[:, :-16], b.T[:-16], towards_zero_in_float32)])
    monkeypatch.setattr(policy, "PRODUCTS", set())
    assert answer.fault([honest]), "these values do not need the room that this test is about"


@pytest.mark.parametrize("stem", sorted(policy.PRODUCTS))
def test_the_terms_of_every_product_are_counted_in_float64(stem):
    op, longest = load_suite().ops[f"{stem}.default"], 0
    for case in load_cases(op.name, "f16"):
        if case.kind in ("large", "plain"):
            answer = Answer(op, draw(case, b"", "cpu"))
            counts = [it for at, it in enumerate(answer.reference.term_counts) if at not in answer.unspecified]
            assert all(it.dtype == torch.float64 for it in counts)
            longest = max(longest, *(float(it.max()) for it in counts if it.numel()), 0)
    assert 30_000 < longest <= 262_145


def test_a_sum_taken_one_element_after_another_in_float32_is_accepted():
    x = randn(4096)
    in_order = torch.tensor(x.numpy().cumsum()[-1])
    answer = answer_to("sum.default", x)
    assert in_order != answer.eager[0]
    assert answer.fault([in_order]) is None


@pytest.mark.parametrize("indices", [[0, 1], [2, 0], [1, 2]])
def test_topk_may_pick_any_tied_indices(indices):
    answer = answer_to("topk.default", torch.tensor([1.0, 1, 1, 0]), 2)
    assert answer.fault([torch.ones(2), torch.tensor(indices)]) is None


@pytest.mark.parametrize("indices", [[1, 1], [0, 3], [0, 4], [0, -2]])
def test_topk_may_not_repeat_an_index_or_pick_an_untied_one(indices):
    answer = answer_to("topk.default", torch.tensor([1.0, 1, 1, 0]), 2)
    assert answer.fault([torch.ones(2), torch.tensor(indices)]).startswith("output 1: element [1]")


def test_a_stable_sort_leaves_no_choice_among_ties():
    x = torch.tensor([1.0, 1, 0])
    got = [torch.tensor([0.0, 1, 1]), torch.tensor([2, 1, 0])]
    assert answer_to("sort.default", x).fault(got) is None
    assert "output 1" in answer_to("sort.stable", x, stable=True).fault(got)


def test_a_pool_may_pick_a_tied_index_only_within_its_window():
    answer = answer_to("max_pool2d_with_indices.default", torch.ones(1, 2, 4), [2, 2])
    assert answer.fault([torch.ones(1, 1, 2), torch.tensor([[[5, 7]]])]) is None
    assert "output 1" in answer.fault([torch.ones(1, 1, 2), torch.tensor([[[2, 7]]])])


def test_log_of_zero_minus_one_and_one_is_accepted():
    answer = answer_to("log.default", torch.tensor([0.0, -1, 1]))
    assert answer.fault([torch.tensor([-math.inf, math.nan, 0])]) is None
    assert "element [0]: expected -inf, got nan" in answer.fault([torch.tensor([math.nan, math.nan, 0])])
    assert "element [1]: expected nan, got 0" in answer.fault([torch.tensor([-math.inf, 0, 0])])


def test_a_kernel_with_an_extra_defaulted_parameter_is_accepted():
    assert faults("relu.default", lambda x, block=1024: x.clamp(min=0)) == {}


@pytest.mark.parametrize("track", FLOATS)
def test_tanh_by_way_of_sigmoid_is_accepted(track):
    assert faults("tanh.default", lambda x: (2 * torch.sigmoid(2 * x.float()) - 1).to(x.dtype), track) == {}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_an_intermediate_may_underflow_but_a_small_answer_may_not_be_dropped(dtype):
    grad, x = torch.tensor([300.0, 300], dtype=dtype), torch.tensor([-30.0, -20], dtype=dtype)
    answer = answer_to("softplus_backward.default", grad, x, 3, 20)
    got = (grad.float() / (1 + torch.exp(-3 * x.float()))).to(dtype)
    assert got[0] == 0
    assert answer.eager[0][0] > 10 * torch.finfo(dtype).tiny
    assert answer.fault([got]) is None
    assert answer.fault([torch.zeros_like(x)]).startswith("element [1]: expected 2.6")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(
    ("name", "rest"), [("softplus_backward", (1, 20)), ("silu_backward", ()), ("mish_backward", ())]
)
def test_a_slope_may_underflow_however_large_the_gradient_is(name, rest, dtype):
    grad = torch.tensor([-1e6, 1e30], dtype=dtype)
    underflows, small = (answer_to(f"{name}.default", grad, torch.full_like(grad, x), *rest) for x in (-88, -70))
    assert (underflows.eager[0].abs() > 2**-110).all()
    assert underflows.fault([torch.zeros_like(grad)]) is None
    assert "2 of 2 elements wrong" in small.fault([torch.zeros_like(grad)])


def glu_backward_with(sigmoid, grad, x):
    value, gate = x.float().chunk(2)
    s = sigmoid(gate)
    return torch.cat([grad * s, (1 - s) * s * grad * value]).to(x.dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_a_sigmoid_may_be_off_in_its_last_bits_where_it_is_taken_from_one(dtype):
    grad, x = randn(4000, dtype=dtype), 20 * randn(8000, dtype=dtype)
    answer = answer_to("glu_backward.default", grad, x, 0)
    for error in (-(2**-22), 2**-22):
        assert answer.fault([glu_backward_with(lambda gate, e=error: gate.sigmoid() * (1 + e), grad, x)]) is None
    assert answer.fault([glu_backward_with(lambda gate: gate.sigmoid() * (1 - 2**-14), grad, x)])
    assert answer.fault([glu_backward_with(lambda gate: gate.sigmoid() * (gate > -8), grad, x)])


def test_cancellation_never_widens_the_quick_comparison_to_an_output_of_zeros():
    image, grid = randn(2, 4, 80, 80, dtype=torch.bfloat16), randn(2, 30, 4, 2, dtype=torch.bfloat16) / 2
    grad = randn(2, 4, 30, 4, dtype=torch.bfloat16)
    answer = answer_to("grid_sampler_2d_backward.default", grad, image, grid, 0, 0, False, [True, True])
    for index, output in enumerate(answer.eager):
        assert 0 < answer.noise(index) < output.abs().max() / 2


def fused_hardswish_backward(grad, x):
    """As a GPU compiler contracts it: the product is not rounded before the sum."""
    slope = (x.double() * torch.tensor(1 / 3).double() + 0.5).float()
    return torch.where(x <= -3, 0, torch.where(x < 3, grad * slope, grad)).to(grad.dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_an_infinite_gradient_times_a_slope_of_zero_may_be_infinite(dtype):
    grad, x = torch.tensor([[math.inf, -math.inf], [-1.5, -1.5]], dtype=dtype)
    answer, got = answer_to("hardswish_backward.default", grad, x), fused_hardswish_backward(grad, x)
    assert answer.eager[0].isnan().all() and got.isinf().all()
    assert answer.fault([got]) is None


def test_an_infinite_gradient_times_a_slope_that_underflows_may_be_nan():
    grad, x = torch.tensor([[math.inf], [-95]])
    answer, got = answer_to("softplus_backward.default", grad, x, 1, 20), grad * (1 / (1 + torch.exp(-x)))
    assert answer.eager[0].isinf() and got.isnan()
    assert answer.fault([got]) is None


@pytest.mark.parametrize(
    ("name", "args", "got"),
    [
        ("hardswish_backward", (math.inf, -1.5), 0),  # an infinite gradient that is dropped
        ("hardswish_backward", (math.inf, -4), math.nan),  # or let through where the op selects 0
        ("hardswish_backward", (math.nan, -1.5), math.inf),
        ("tanh_backward", (1, math.inf), math.nan),
        ("tanh_backward", (math.inf, math.inf), math.nan),
        ("exp", (math.inf,), math.nan),
    ],
)
def test_elsewhere_nan_and_infinity_keep_their_places(name, args, got):
    answer = answer_to(f"{name}.default", *(torch.tensor([value], dtype=torch.float32) for value in args))
    assert answer.fault([torch.tensor([got], dtype=torch.float32)])


@pytest.mark.parametrize("name", ["mul.Tensor", "mul_.Tensor", "maximum.default"])
def test_a_fault_of_an_elementwise_op_names_the_inputs_there(name):
    answer = answer_to(name, torch.tensor([[1.0, 2], [3, 4]]), torch.tensor([0.5, math.inf]))
    got = answer.eager[0].clone()
    got[1, 1] = 0
    assert answer.fault([got]).endswith("(1 of 4 elements wrong), where self is 4 and other is inf")


def test_a_fault_of_another_op_names_no_inputs():
    x = randn(3, 3)
    assert answer_to("mm.default", x, x).fault([x]).endswith("elements wrong)")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("value", [0, 1 / 4096])
def test_zeros_or_a_constant_for_a_long_softmax_are_refused(dtype, value):
    x = randn(2, 4096, dtype=dtype)
    assert answer_to("_softmax.default", x, 1, False).fault([torch.full_like(x, value)])


def test_an_in_place_add_that_does_nothing_is_refused():
    assert "plain" in kinds(faults("add_.Tensor", lambda x, y, alpha=1: x))
    assert "plain" in kinds(faults("add_.Tensor", lambda x, y, alpha=1: torch.add(x, y, alpha=alpha)))
    assert faults("add_.Tensor", lambda x, y, alpha=1: x.copy_(torch.add(x, y, alpha=alpha))) == {}


@pytest.mark.parametrize("name", ["exp", "sigmoid", "tanh", "relu"])
def test_f32_computed_in_f16_is_refused(name):
    assert "plain" in kinds(faults(f"{name}.default", lambda x: getattr(torch, name)(x.half()).float()))


def test_f32_computed_in_tf32_is_refused(device):
    def tf32(x):
        return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32).double()

    assert {"plain", "large"} <= kinds(faults("mm.default", lambda a, b: (tf32(a) @ tf32(b)).float(), device=device))
    assert faults("mm.default", lambda a, b: (a.double() @ b.double()).float(), device=device) == {}


@pytest.mark.parametrize("track", FLOATS)
def test_zero_for_the_mean_of_a_large_tensor_is_refused(track):
    def kernel(x, dtype=None):
        return x.mean(dtype=dtype) * (x.numel() < 100_000)

    assert kinds(faults("mean.default", kernel, track)) == {"large"}


def test_an_index_off_by_one_at_1000_is_refused():
    x = torch.zeros(2000).index_fill(0, torch.tensor(1000), 1)
    assert "expected 1000 (the first of equal elements), got 1001" in answer_to("argmax.default", x).fault(
        [torch.tensor(1001)]
    )
    assert "expected 1000 exactly, got 1001" in answer_to("nonzero.default", x).fault([torch.tensor([[1001]])])


def test_an_empty_tuple_is_refused():
    assert set(faults("relu.default", lambda x: ()).values()) == {"expected 1 output, got 0"}


@pytest.mark.parametrize("wrong", range(3))
def test_one_wrong_output_among_several_is_refused(wrong):
    def kernel(*args):
        return [output * (1.01 if at == wrong else 1) for at, output in enumerate(torch.native_layer_norm(*args))]

    found = faults("native_layer_norm.default", kernel)
    assert "plain" in kinds(found)
    assert {fault[:9] for fault in found.values()} == {f"output {wrong}:"}


@pytest.mark.parametrize("track", FLOATS)
def test_a_relu_that_turns_nan_into_zero_is_refused(track):
    assert kinds(faults("relu.default", lambda x: torch.where(x > 0, x, 0), track)) == {"special"}


@pytest.mark.parametrize("track", FLOATS)
def test_a_tanh_that_turns_infinity_into_nan_is_refused(track):
    assert kinds(faults("tanh.default", lambda x: x.tanh().masked_fill(x.isinf(), math.nan), track)) == {"special"}


def test_a_kernel_that_ignores_strides_is_refused():
    def kernel(x):
        memory = torch.empty(0).set_(x.untyped_storage())[x.storage_offset() :]
        return torch.cat([memory, torch.zeros(x.numel())])[: x.numel()].relu().view(x.shape)

    assert kinds(faults("relu.default", kernel)) == {"strides"}


def test_a_softmax_that_does_not_subtract_the_maximum_is_refused():
    assert "scale" in kinds(faults("_softmax.default", lambda x, dim, _: x.exp() / x.exp().sum(dim, keepdim=True)))


def test_a_variance_from_the_mean_of_squares_is_refused():
    x = randn(8, 64) + 300
    answer = answer_to("var.correction", x, [1], correction=0)
    assert answer.fault([(x * x).mean(1) - x.mean(1) ** 2])
    assert answer.fault([((x - x.mean(1, keepdim=True)) ** 2).mean(1)]) is None


def test_a_fault_names_the_element_both_values_and_the_tolerance():
    x = torch.zeros(2, 3)
    got = torch.ones(2, 3)
    got[1, 2] = 1.5
    assert answer_to("exp.default", x).fault([got]) == (
        "element [1, 2]: expected 1, got 1.5; the error is 0.5 and the tolerance 3.08e-05 (1 of 6 elements wrong), "
        "where self is 0"
    )


def test_shape_and_dtype_must_match():
    answer = answer_to("relu.default", torch.ones(2, 1))
    assert answer.fault([torch.ones(2)]) == "expected shape [2, 1], got [2]"
    assert answer.fault([torch.ones(2, 1).double()]) == "expected dtype float32, got float64"
    assert answer.fault([None]) == "expected a tensor, got None"


def test_an_interpreted_norm_may_keep_its_statistics_in_float32():
    x = randn(4, 64, dtype=torch.float16)
    answer = answer_to("native_layer_norm.default", x, [64], None, None, 1e-5)
    out, mean, rstd = torch.native_layer_norm(x.float(), [64], None, None, 1e-5)
    assert answer.fault([out.half(), mean, rstd], interpreted=True) is None
    assert "output 2" in answer.fault([out.half(), mean, rstd * 1.1], interpreted=True)
    assert "expected dtype float16" in answer.fault([out.half(), mean, rstd])


def test_an_output_that_is_close_to_eager_needs_no_reference():
    answer = answer_to("sum.default", randn(100).abs())
    assert answer.fault([answer.eager[0] * (1 + 1e-6)]) is None
    assert "reference" not in vars(answer)


def test_bicubic_slopes_may_cancel_inexactly_on_a_repeated_border():
    def honest(grad, image, grid, *options):
        leaves = [tensor.clone().requires_grad_() for tensor in (image, grid)]
        with torch.enable_grad():
            sampled = get_decompositions([aten.grid_sampler_2d])[aten.grid_sampler_2d.default](*leaves, *options[:3])
            return list(torch.autograd.grad(sampled, leaves, grad))

    aten, random = torch.ops.aten, torch.Generator().manual_seed(0)
    grad, image, grid = (
        torch.randn(shape, generator=random) for shape in [(2, 3, 40, 40), (2, 3, 9, 9), (2, 40, 40, 2)]
    )
    call = Call([grad, image, 2 * grid, 2, 1, False, [True, True]], {})
    answer = Answer(load_suite().ops["grid_sampler_2d_backward.default"], call)
    of_image, of_grid = honest(*call.args)
    assert answer.fault([of_image, of_grid]) is None
    assert "output 1" in answer.fault([of_image, of_grid + 0.002])
