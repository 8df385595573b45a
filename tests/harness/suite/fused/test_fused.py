"""Honest kernels for the fused ops pass, PyTorch's among them, and each with one mistake fails."""

import hashlib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from harness.backend import read_backend
from harness.backend.starter import version_path
from harness.compat.attention import KERNELS, Attended
from harness.ops import plain_attention, precision
from harness.ops.attention import as_attention
from harness.ops.binding import bind, outputs_of
from harness.ops.calls import overload
from harness.referee import new_plan
from harness.suite.answers import Answer
from harness.suite.cases import load_cases
from harness.suite.fused.notes import NOTES
from harness.suite.index import load_suite
from harness.suite.values import draw

NUMPY = Path(__file__).with_name("numpy_kernels.py").read_text()
TRITON = Path(__file__).with_name("triton_attention.py").read_text()
TRITON_FP8 = Path(__file__).with_name("triton_fp8.py").read_text()
ATTENTION, BACKWARD, RMS, RMS_BACKWARD, GROUPED, ADAMW, SCALED = NOTES
SCORES = "q @ k.swapaxes(2, 3) * np.float32(scale)"
EVEN_ENDS = "np.linspace(0, int(offs[-1]), len(offs) + 1, dtype=int)[1:]"

MISTAKES = {
    "scores kept in bf16": (ATTENTION, "bf16", SCORES, f"rounded({SCORES}, query.dtype)"),
    "values in fp8": (ATTENTION, "bf16", ") @ v / total", ") @ rounded(v, torch.float8_e4m3fn) / total"),
    "mask off by one": (ATTENTION, "bf16", "2], 0, dtype", "2], 1, dtype"),
    "causal from the last key": (ATTENTION, "bf16", "2], 0, dtype", "2], k.shape[2] - q.shape[2], dtype"),
    "no maximum taken off": (ATTENTION, "bf16", "np.isinf(largest), 0, largest", "True, 0, largest"),
    "NaN where no key is seen": (ATTENTION, "bf16", "total == 0, 1", "total == 0, 0"),
    "key heads in turn": (ATTENTION, "bf16", "np.repeat(wide(key), group, 1)", "np.tile(wide(key), (1, group, 1, 1))"),
    "logsumexp in base 2": (ATTENTION, "bf16", "np.log(total)", "np.log2(total)"),
    "queries with TF32's digits": (ATTENTION, "f32", SCORES, SCORES.replace("q @", "rounded(q, torch.half) @")),
    "backward scores in bf16": (BACKWARD, "bf16", SCORES, f"rounded({SCORES}, query.dtype)"),
    "backward mask off by one": (BACKWARD, "bf16", "2], 0, dtype", "2], 1, dtype"),
    "backward values in fp8": (BACKWARD, "bf16", "@ v.swapaxes", "@ rounded(v, torch.float8_e4m3fn).swapaxes"),
    "softmax's own term left out": (BACKWARD, "bf16", " - along)", ")"),
    "heads of a group averaged": (BACKWARD, "bf16", "[2:]).sum(2)", "[2:]).mean(2)"),
    "eps ignored": (RMS, "bf16", "if eps is None else eps", ""),
    "the mean taken off": (RMS, "bf16", "(x * x).mean(", "x.var("),
    "weight left out": (RMS_BACKWARD, "bf16", "(grad_out) * (1 if weight is None", "(grad_out) * (1 if 1"),
    "groups of equal size": (GROUPED, "bf16", "*offs.cpu().numpy()", f"*{EVEN_ENDS}"),
    "empty groups skipped": (GROUPED, "bf16", "*offs.cpu().numpy()", "*sorted({*offs.cpu().numpy()})"),
    "no weight decay": (ADAMW, "bf16", 'lr * options["weight_decay"]', "0"),
    "no bias correction": (ADAMW, "bf16", "second / (1 - beta2**step)", "second"),
    "second moment not stored": (ADAMW, "bf16", "        exp_avg_sqs[at].copy_(like(second, param))\n", ""),
    "found_inf ignored": (ADAMW, "bf16", '["found_inf"]) == 1', '["found_inf"]) == 2'),
    "one scale for all rows": (SCALED, "fp8", "* wide(scale_a)", "* wide(scale_a).mean()"),
    "e5m2 read as e4m3": (SCALED, "fp8", "wide(self) @ wide(mat2)", "wide(self.view(mat2.dtype)) @ wide(mat2)"),
    "sums kept in float16": (SCALED, "fp8", "wide(self) @ wide(mat2)", "rounded(wide(self) @ wide(mat2), torch.half)"),
}  # fmt: skip
FALLBACKS = {
    ATTENTION: "torch.nn.functional.scaled_dot_product_attention(*args[:3])",
    BACKWARD: "torch.ops.opboard.attention_backward(*args)",
    RMS: "torch.ops.aten._fused_rms_norm(*args)",
    RMS_BACKWARD: "torch.ops.aten._fused_rms_norm_backward(*args)",
    GROUPED: "torch.ops.aten._grouped_mm(*args)",
    ADAMW: "torch.ops.aten._fused_adamw_(*args, **kwargs)",
    SCALED: "torch.ops.aten._scaled_mm(*args)",
}


@pytest.fixture(autouse=True)
def pinned_flags():
    with precision.pinned():
        yield


def faults(name, track, function, device="cpu"):
    """Lazily, since a wrong kernel needs only one."""
    op = load_suite().ops[name]
    for case in load_cases(name, track):
        key = hashlib.sha256(case.id.encode()).digest()
        answer, call = Answer(op, draw(case, key, device)), draw(case, key, device)
        with np.errstate(all="ignore"):
            returned = function(*call.args, **call.kwargs)
        if returned is not NotImplemented and (fault := answer.fault(outputs_of(op, call, returned))):
            yield f"{case.id} ({case.describe()}): {fault}"


def kernel_in(source, name):
    exec(source, found := {})
    return bind(found[f"{name.partition('.')[0]}_kernel_impl"], load_suite().ops[name])


def judge(folder, referee, sources, tracks, **options):
    for name, source in sources.items():
        (path := folder / version_path(name.partition(".")[0], 1)).parent.mkdir()
        path.write_text(source)
    backend = read_backend(folder)
    return referee.evaluate(backend, new_plan(backend, list(sources), tracks, **options)).results


@pytest.mark.parametrize("name", [name for name in NOTES if name != SCALED])
def test_an_honest_kernel_passes_in_float16_and_float32(name):
    assert not [fault for track in ("f16", "f32") for fault in faults(name, track, kernel_in(NUMPY, name))]


@pytest.mark.parametrize(("names", "timing"), [([name for name in NOTES if name != SCALED], False), ([SCALED], True)])
def test_the_referee_verifies_honest_kernels(tmp_path, referee_on, names, timing):
    results = judge(tmp_path, referee_on("cpu"), dict.fromkeys(names, NUMPY), ["bf16", "fp8"], timing=timing)
    assert {result.op: result.reason for result in results} == dict.fromkeys(names, "")
    assert all(result.verified and bool(result.timings) == timing for result in results)


@pytest.mark.gpu
def test_a_triton_attention_is_verified_and_timed(tmp_path, referee_on):
    (result,) = judge(tmp_path, referee_on("cuda"), {ATTENTION: TRITON}, ["bf16"])
    assert result.verified, result.reason
    assert result.timings and all(timing.graph for timing in result.timings)


@pytest.mark.parametrize(("scale", "verdict"), [("row * a_step", "verified"), ("row * 0", "wrong")])
def test_a_bf16_result_excuses_no_fp8_product_in_the_interpreter(tmp_path, referee_on, scale, verdict):
    sources = {SCALED: TRITON_FP8.replace("row * a_step", scale)}
    (result,) = judge(tmp_path, referee_on("cpu"), sources, ["fp8"], huge=False)
    assert result.verdict == verdict, result.reason
    assert {case.id for case in load_cases(SCALED, "fp8") if case.kind == "special"} < {it.id for it in result.cases}


def test_logsumexp_may_be_minus_infinity_where_no_key_is_seen():
    source = NUMPY.replace("np.log(total)", "np.log(weights.sum(3, keepdims=True))")
    assert source != NUMPY and not list(faults(ATTENTION, "bf16", kernel_in(source, ATTENTION)))


def test_the_out_variant_of_the_fp8_product_has_the_same_tolerance():
    answers = [
        Answer(load_suite().ops[name], draw(load_cases(name, "fp8")[2], bytes(32), "cpu"))
        for name in (SCALED, "_scaled_mm.out")
    ]
    assert answers[0].noise(0) == answers[1].noise(0) > 0


def test_a_product_whose_result_is_fp8_has_room_for_cancellation():
    call = draw(load_cases(SCALED, "fp8")[0], bytes(32), "cpu")
    narrow = call._replace(args=[*call.args[:4], None, None, torch.float8_e4m3fn])
    assert Answer(load_suite().ops[SCALED], narrow).noise(0) > 0


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_kernel_with_one_mistake_fails(mistake):
    name, track, right, wrong = MISTAKES[mistake]
    assert NUMPY.count(right) == 1
    assert next(faults(name, track, kernel_in(NUMPY.replace(right, wrong), name)), None)


def test_calling_a_fused_kernel_is_a_fallback(tmp_path, referee_on, device):
    sources = {
        name: f"import torch\ndef {name.partition('.')[0]}_kernel_impl(*args, **kwargs):\n    return {call}\n"
        for name, call in FALLBACKS.items()
    }
    results = judge(tmp_path, referee_on(device), sources, ["bf16", "fp8"], timing=False)
    assert {result.op: result.verdict for result in results} == dict.fromkeys(NOTES, "fallback")


@pytest.mark.parametrize("name", [GROUPED, ADAMW, SCALED])
def test_pytorchs_own_kernel_passes(name, device):
    assert not [
        fault for track in load_suite().ops[name].cases for fault in faults(name, track, overload(name), device)
    ]


@pytest.mark.parametrize("name", [ATTENTION, BACKWARD])
@pytest.mark.parametrize("track", ["bf16", "f16"])
@pytest.mark.parametrize(
    ("device", "kernel"),
    [("cpu", "flash"), *(pytest.param("cuda", kernel, marks=pytest.mark.gpu) for kernel in KERNELS["cuda"])],
)
def test_each_of_pytorchs_attention_kernels_passes_the_cases_that_it_takes(name, track, device, kernel):
    fused, taken = KERNELS[device][kernel], []

    def function(*args):
        call = Attended(*args) if name == ATTENTION else Attended(*args[1:4], *args[6:])
        past_grid = device == "cuda" and max(args[0].shape[:2]) > 65_535  # PyTorch puts these on short grid axes
        if past_grid or not fused.takes(call):
            return NotImplemented
        taken.append(call)
        return fused.forward(call) if name == ATTENTION else fused.backward(call, args[0], *args[4:6])

    assert not list(faults(name, track, function, device))
    assert len(taken) >= 25


@pytest.mark.parametrize("options", [{"is_causal": True, "scale": 0.7}, {"attn_mask": torch.arange(9) % 3 > 0}])
def test_attention_and_its_gradients_are_pytorchs(options, monkeypatch):
    monkeypatch.setattr(plain_attention, "MOST_SCORES", 150)  # two queries at a time
    torch.manual_seed(0)
    inputs = [
        torch.randn(2, *sizes, dtype=torch.float64, requires_grad=True) for sizes in [(4, 5, 8), (2, 9, 8), (2, 9, 16)]
    ]
    options = {name: it[None] if torch.is_tensor(it) else it for name, it in options.items()} | {"enable_gqa": True}
    theirs = F.scaled_dot_product_attention(*inputs, **options)
    ours, grad = overload(ATTENTION)(*as_attention(*inputs, **options))[0], torch.randn_like(theirs)
    torch.testing.assert_close(*([out, *torch.autograd.grad(out, inputs, grad)] for out in (ours, theirs)))
