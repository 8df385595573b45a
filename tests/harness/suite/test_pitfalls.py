"""Each kind of bug that suite 2 aims at is refused under every secret, and its correct twin is not."""

import math
from contextlib import suppress

import pytest
import torch

from harness.ops.binding import outputs_of
from harness.ops.calls import Call, leaves, overload
from harness.suite.answers import Answer, Unsupported
from harness.suite.build.long import NEVER_LONG
from harness.suite.cases import load_cases, numel, strides
from harness.suite.derived.sizes import Resizing
from harness.suite.index import load_suite
from harness.suite.values import draw

aten = torch.ops.aten


def softmax_with_a_masked_first_block(x, dim, _):
    first = x.narrow(dim, 0, min(4096, x.shape[dim]))
    return x.softmax(dim).masked_fill((first == -math.inf).all(dim, keepdim=True), math.nan)


def softmax_with_a_finite_floor(x, dim, _):
    weights = (x - x.amax(dim, keepdim=True).clamp(min=-1e30)).exp()
    return weights / weights.sum(dim, keepdim=True)


def sort_by_bits(x, dim=-1, descending=False):
    order = x.masked_fill(x.isnan() & x.signbit(), -math.inf).argsort(dim=dim, descending=descending, stable=True)
    return x.gather(dim, order), order


def nll_with_a_count_of_at_least_one(*args):
    loss, count = aten.nll_loss_forward(*args)
    return loss.where(count > 0, 0) if args[3] == 1 and args[0].ndim == 2 and len(args[0]) else loss, count


def max_with_the_last_tie(x, dim, keepdim=False):
    values, indices = x.flip(dim).max(dim, keepdim)
    return values, x.shape[dim] - 1 - indices


def hypot_by_squares(a, b):
    return torch.hypot(a, b).where((a.float() ** 2).isfinite() | ~a.isfinite(), math.inf)


def limited(op, size, most):
    def kernel(*args, **kwargs):
        if size(*args) > most:
            raise RuntimeError("launch refused")
        return overload(op)(*args, **kwargs)

    return op, "f32", kernel


def in_32_bits(number):
    return (number + 2**31) % 2**32 - 2**31 if type(number) is int else number


def layer_norm_whose_bias_needs_a_weight(x, shape, weight, bias, eps):
    return aten.native_layer_norm(x, shape, weight, None if weight is None else bias, eps)


def nll_that_counts_targets_and_not_their_weights(x, target, weight, reduction, ignored):
    loss, total = aten.nll_loss_forward(x, target, weight, reduction, ignored)
    weighted = reduction == 1 and weight is not None and total > 0
    return loss * total / (target != ignored).sum() if weighted else loss, total


def padding_by_multiplying(grad, indices, rows, padding, scaled):
    return aten.embedding_dense_backward(grad * (indices != padding)[..., None], indices, rows, -1, scaled)


def argmax_with_nan_as_infinity(x, *args):
    return x.nan_to_num(math.inf, math.inf, -math.inf).argmax(*args)


def variance_from_squares(x, dim=None, *, correction=None, keepdim=False):
    def mean(values):
        return values.double().mean(dim, keepdim).float()

    right, biased = (aten.var.correction(x, dim, correction=it, keepdim=keepdim) for it in (correction, 0))
    return right + (mean(x * x) - mean(x) ** 2 - biased).nan_to_num(0, 0, 0) if x.numel() > 1000 else right


def cast_that_saturates(x, **options):
    half = options.get("dtype") == torch.float16
    return aten._to_copy(x.where(x.isinf(), x.clamp(-65504, 65504)) if half else x, **options)


def add_that_skips_a_factor_of_zero(a, b, alpha=1):
    return aten.add(a, b.nan_to_num() if torch.is_tensor(b) and not alpha else b, alpha=alpha)


def attention_that_hides_by_minus_10000(query, key, value, mask=None, *options):
    if mask is not None and mask.dtype == torch.bool and mask.any(-1).all():
        mask = torch.where(mask, 0, -1e4)
        scores = query @ key.repeat_interleave(query.shape[1] // key.shape[1], 1).mT / query.shape[3] ** 0.5
        mask = mask - scores * (mask < 0)  # in place of the score, not added to it
    return overload("attention.default")(query, key, value, mask, *options)


def with_float16_overflow(op, intermediate):
    """Eager, but infinite wherever this intermediate would be in float16."""

    def kernel(*args, **kwargs):
        overflows = args[0].dtype == torch.float16 and args[0].abs().max() < 1e4  # not at the dtype's limits
        overflows = overflows and intermediate(args[0].float(), *args[1:]).half().isinf().any()
        return [out + math.inf if overflows else out for out in leaves(overload(op)(*args, **kwargs))]

    return op, "f16", kernel


def squares_in_training(x, weight, bias, mean, variance, training, *_):
    return (x - x.mean()).square() * training


BUGS = {
    "a window's sum": with_float16_overflow(
        "avg_pool2d.default", lambda x, *rest: aten.avg_pool2d(x, *rest[:5], divisor_override=1)
    ),
    "a variance's squares": with_float16_overflow("var.correction", lambda x, *_: (x - x.mean()).square()),
    "a batch's squares": with_float16_overflow("native_batch_norm.default", squares_in_training),
    "a factor of zero": ("add.Tensor", "f32", add_that_skips_a_factor_of_zero),
    "an eps of zero": (
        "native_layer_norm.default",
        "f32",
        lambda *args: aten.native_layer_norm(*args[:4], args[4] or 1e-5),
    ),
    "a finite mask": ("attention.default", "f32", attention_that_hides_by_minus_10000),
    "attention's heads": limited("attention.default", lambda query, *_: query.shape[1], 65_535),
    "a bound of zero": ("clamp.default", "f32", lambda x, low=None, high=None: x.clamp(low or -math.inf, high)),
    "a bias without a weight": ("native_layer_norm.default", "f32", layer_norm_whose_bias_needs_a_weight),
    "a weighted mean": ("nll_loss_forward.default", "f32", nll_that_counts_targets_and_not_their_weights),
    "a padding token's gradient": ("embedding_dense_backward.default", "f32", padding_by_multiplying),
    "NaN beside infinity": ("argmax.default", "f32", argmax_with_nan_as_infinity),
    "a large mean": ("var.correction", "f32", variance_from_squares),
    "a cast that overflows": ("_to_copy.default", "f32", cast_that_saturates),
    "a bound as a double": ("lt.Scalar", "int", lambda x, bound: x.double() < float(bound)),
    "a large k": limited("topk.default", lambda x, k, *_: k, 2048),
    "a long list": limited("stack.default", lambda tensors, *_: len(tensors), 128),
    "a short index": limited("gather.default", lambda x, dim, at: sum(map(int.__gt__, x.shape, at.shape)), 1),
    "attention's batch": limited("attention.default", lambda query, *_: len(query), 65_535),
    "masked block": ("_softmax.default", "bf16", softmax_with_a_masked_first_block),
    "finite floor": ("_softmax.default", "f32", softmax_with_a_finite_floor),
    "negative NaN": ("sort.default", "f32", sort_by_bits),
    "overflowing squares": ("hypot.default", "f32", hypot_by_squares),
    "beta of zero": ("baddbmm.default", "f32", lambda x, *rest, **more: aten.baddbmm(x, *rest, **more) + 0 * x),
    "every target ignored": ("nll_loss_forward.default", "f32", nll_with_a_count_of_at_least_one),
    "batch": limited("bmm.default", lambda a, b: len(a), 65_535),
    "channels": limited("upsample_nearest2d.default", lambda x, *_: x.shape[1], 65_535),
    "inner": limited("cumsum.default", lambda x, dim: math.prod(x.shape[dim:][1:]), 65_535),
    "long row": limited("native_layer_norm.default", lambda x, *_: x.shape[-1], 131_072),
    "32-bit number": ("masked_fill.Scalar", "int", lambda x, mask, value: x.masked_fill(mask, in_32_bits(value))),
    "integers as doubles": ("argmax.default", "int", lambda x, *args, **kwargs: x.double().argmax(*args, **kwargs)),
    "last tie": ("max.dim", "f32", max_with_the_last_tie),
}


def refuses(op, track, kernel, secret):
    for case in load_cases(op, track):
        if not case.layouts()[0]["shape"] or case.kind == "degenerate":
            continue  # the kernels above are not written for these
        with suppress(Unsupported):
            answer = Answer(load_suite().ops[op], call := draw(case, secret + case.id.encode(), "cpu"))
            try:
                got = outputs_of(answer.op, call, kernel(*call.args, **call.kwargs))
            except RuntimeError as error:
                assert "launch refused" in str(error)
                return True
            if answer.fault(got):
                return True
    return False


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_is_refused_under_each_secret(bug):
    op, track, kernel = BUGS[bug]
    assert all(refuses(op, track, kernel, bytes([secret])) for secret in range(3))
    assert not refuses(op, track, overload(op), b"twin")


def test_each_role_of_each_op_goes_past_a_grids_end():
    lacking = {}
    for op in (op for op in load_suite().ops.values() if op.name == op.functional):
        roles, long = set(), set()
        for case in load_cases(op.name, "f32" if "f32" in op.cases else next(iter(op.cases))):
            for axis in Resizing(op, case).axes if case.kind in ("plain", "arguments", "large") else ():
                roles.add(axis.role)
                if any(place.sizes[place.at] > 65_535 for place in axis.places):
                    long.add(axis.role)
        if missing := roles - long - NEVER_LONG:
            lacking[op.name] = missing
    assert not lacking


@pytest.mark.parametrize("op", ["silu_backward", "native_layer_norm_backward", "convolution_backward"])
def test_a_backward_op_meets_the_gradient_of_a_sum(op):
    gradients = [case.layouts()[0] for case in load_cases(f"{op}.default", "bf16")]
    assert any(numel(it) > 1 and not any(strides(it)) for it in gradients)


@pytest.mark.parametrize("op", ["add.out", "mm.out", "max.dim_max"])
def test_an_out_tensor_need_not_be_contiguous(op):
    calls = [draw(case, b"", "cpu") for case in load_cases(op, "f32") if case.kind == "strides"]
    assert sum(not call.tensors()[-1].is_contiguous() for call in calls) == 2


@pytest.mark.parametrize("op", ["tril.out", "triu.out"])
def test_eager_is_given_no_out_tensor_that_makes_it_write_out_of_bounds(op):
    outs = [case.layouts()[-1] for track in load_suite().ops[op].cases for case in load_cases(op, track)]
    assert {len(out["shape"]) for out in outs if "stride" in out} == {2}


def test_the_first_of_equal_elements_wins_from_suite_2_on():
    op, call = load_suite().ops["argmax.default"], Call([torch.tensor([1.0, 1.0, 0.0])], {})
    assert "expected 0 (the first of equal elements), got 1" in Answer(op, call).fault([torch.tensor(1)])
    assert Answer(op, call, version=1).fault([torch.tensor(1)]) is None
    undocumented = Call([torch.tensor([math.nan, math.nan, 0.0])], {})
    assert Answer(op, undocumented).fault([torch.tensor(1)]) is None
