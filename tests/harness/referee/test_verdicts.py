"""Verdicts that are neither right nor wrong, and what a failure tells its author."""

from dataclasses import replace
from pathlib import Path

import pytest

from harness import scores
from harness.backend import read_backend, read_files
from harness.referee import new_plan, trial
from harness.referee.checking import track
from harness.referee.referee import Unpacked
from harness.referee.timing import rounds
from harness.results import FAILING
from harness.runner.blame import asks_for_gpu
from harness.sandbox.limits import Limits
from harness.suite.cases import load_cases

NUMPY = "import numpy as np, torch\n"
RELU = NUMPY + "def relu_kernel_impl(x):\n    return torch.from_numpy(np.asarray(np.maximum(x.numpy(), 0)))\n"


pytestmark = pytest.mark.usefixtures("one_timed_shape")


@pytest.fixture
def judge(referee_on):
    def judge(folder, source, ops=None, tracks=("f32",), **fields):
        backend = read_files({f"{folder}/{folder}_implementation_v1.py": source}, "example")
        return referee_on("cpu").evaluate(backend, new_plan(backend, ops, tracks, **{"timing": False} | fields)).results

    return judge


@pytest.mark.parametrize(
    ("body", "verdict"),
    [
        ("assert x.is_cuda", "needs_gpu"),
        ("raise ValueError('expected a CUDA tensor')", "needs_gpu"),
        ("return x.cuda()", "needs_gpu"),
        ("if not x.is_cuda:\n        raise ValueError", "needs_gpu"),
        ("assert (\n        x.ndim < 9\n        and x.is_cuda\n    )", "needs_gpu"),
        ("return to_cuda(x)", "wrong"),
        ("return x.cuda_graph()", "wrong"),
        ("import flash_attn_2_cuda", "wrong"),
        ("assert not x.is_cuda\n    assert x.ndim > 9", "wrong"),
        ("assert x.numel() or x.is_cuda\n    return x.clone()", "wrong"),
        ("assert x.numel() or x.is_cuda\n    return x * 2", "fallback"),
    ],
)
def test_only_a_kernel_that_asks_for_a_gpu_needs_one(judge, body, verdict):
    (result,) = judge("relu__default", f"def relu__default_kernel_impl(x):\n    {body}\n")
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("source", "asks"),
    [
        ("assert x.is_cuda and x.ndim", True),
        ("assert x.device.type == 'cuda'", True),
        ("assert HAS_GPU", True),
        ("if x.device.type != 'cuda': raise E", True),
        ("if not (x.is_cuda or INTERPRETED): raise E", True),
        ("if any(not t.is_cuda for t in ts): raise E", True),
        ("if torch.cuda.is_available(): pass\nelse: raise E", True),
        ("assert not x.is_cuda and x.ndim > 9", False),
        ("assert x.device.type != 'cuda' and x.ndim > 9", False),
        ("if x.is_cuda or x.ndim: raise E", False),
        ("if not x.is_cuda and x.ndim > 9: pass\nelse: raise E", False),
    ],
)
def test_a_check_asks_for_a_gpu_only_if_having_none_can_fail_it(source, asks):
    assert asks_for_gpu(source, len(source.splitlines())) == asks


def test_a_family_kernel_need_not_implement_every_overload(judge):
    source = NUMPY + "def sum_kernel_impl(x, *, dtype=None):\n    return torch.zeros(())\n"
    whole, along = judge("sum", source, ["sum.default", "sum.dim_IntList"])
    assert (whole.verdict, along.verdict) == ("wrong", "not_implemented")
    assert along.verdict not in FAILING


def test_an_import_error_names_its_line(judge):
    (result,) = judge("relu", "import missing_module\n" + RELU)
    assert result.verdict == "unloadable"
    assert "missing_module" in result.reason and "line 1 of relu/relu_implementation_v1.py" in result.reason


def test_an_import_error_is_the_verdict_whatever_the_import_computed_before(judge):
    (result,) = judge("relu", RELU + "torch.randn(1)\nimport missing_module\n")
    assert result.verdict == "unloadable" and "ModuleNotFoundError" in result.reason


def test_a_helper_that_hangs_on_import_is_waited_for_once(referee_on):
    files = {f"{op}/{op}_implementation.py": f"import slow\ndef {op}_kernel_impl(x): pass" for op in ("relu", "neg")}
    backend = read_files(files | {"slow.py": "import time\ntime.sleep(9999)"}, "stuck")
    found = [
        referee_on("cpu").evaluate_together([(backend, new_plan(backend, [op], ["f32"], timing=False))], limits)[0]
        for op, limits in (("relu", Limits(call_s=5)), ("neg", Limits(call_s=9999)))
    ]
    for (result,) in (run.results for run in found):
        assert (result.verdict, result.reason) == ("crashed", "while importing slow.py, it gave no answer within 5 s")


def test_cases_after_a_crash_did_not_fail(judge):
    (result,) = judge("relu", "import os\ndef relu_kernel_impl(x):\n    os.abort()\n")
    assert result.verdict == "crashed" and result.by_kind() == {"plain": (0, 1)}
    assert result.not_run == result.total - 1 > 50


def test_a_failed_case_can_be_run_alone_with_the_same_values(judge):
    source = RELU.replace("maximum", "fmax")  # turns NaN into 0
    (result,) = judge("relu", source, secret="ab" * 32)
    failed = next(case for case in result.cases if case.failure)
    assert failed.kind == "special" and "expected nan" in failed.failure.reason
    assert f"--case {failed.id} --secret {'ab' * 32}" in failed.failure.command
    (again,) = judge("relu", source, secret="ab" * 32, case=failed.id)
    assert again.cases == (failed,)


def test_a_wrong_kernel_has_a_time_only_if_asked_and_never_a_speedup(judge):
    (result,) = judge("relu", RELU.replace("maximum", "fmax"), timing=True, unranked_timing=True)
    assert result.verdict == "wrong" and result.unranked_timings
    assert scores.speedup(result, "cpu") is None


def test_a_time_under_the_physical_floor_is_withheld(judge, monkeypatch, steady_clock):
    monkeypatch.setattr("harness.referee.machine.CPU_BYTES_PER_S", 1e3)
    (result,) = judge("relu", RELU, timing=True)
    assert result.verified and "physical floor" in result.timings[0].withheld
    assert scores.speedup(result, "cpu") is None


def test_a_fault_of_ours_is_not_held_against_the_kernel(judge, monkeypatch):
    monkeypatch.setattr(trial, "cases_for", lambda *_: 1 / 0)
    (result,) = judge("relu", RELU)
    assert result.verdict == "harness_error" and "ZeroDivisionError" in result.reason


@pytest.mark.parametrize("step", ["cases_for", "measure_shape"])
def test_a_fault_of_ours_beside_other_ops_is_tried_again_alone(referee_on, monkeypatch, steady_clock, step):
    real, faults = getattr(trial, step), [RuntimeError("CUDA error: out of memory")]

    def failing_once(*arguments):
        if faults:
            raise faults.pop()
        return real(*arguments)

    monkeypatch.setattr(trial, step, failing_once)
    backend = read_backend("fixtures/backends/numpy")
    results = referee_on("cpu").evaluate(backend, new_plan(backend, ["relu", "neg"], ["f32"])).results
    assert not faults
    assert [bool(scores.speedup(result, "cpu")) for result in results] == [True, True]


@pytest.mark.parametrize(("odd_baselines", "timed"), [(1, True), (2, False)])
def test_a_time_lost_to_a_baseline_is_taken_again_alone(referee_on, monkeypatch, steady_clock, odd_baselines, timed):
    """For a moment after heavy work, an H100 ran an op up to 6% faster than it did later."""
    referee, real, taken = referee_on("cpu"), trial.take_baselines, []

    def fast_at_first(bench, plan, op, track):
        found = real(bench, plan, op, track)
        taken.append(op.name)
        if op.name != "relu.default" or taken.count(op.name) > odd_baselines:
            return found
        return found._replace(shapes=[replace(it, before_us=(it.before_us[0] / 2, 100)) for it in found.shapes])

    monkeypatch.setattr(trial, "take_baselines", fast_at_first)
    monkeypatch.setattr(referee.ready_bench(), "policy", replace(referee.policy, withholds_disturbed=True))
    backend = read_backend("fixtures/backends/numpy")
    relu, neg = referee.evaluate(backend, new_plan(backend, ["relu", "neg"], ["f32"], huge=False)).results
    assert relu.verified and relu.secret and bool(scores.speedup(relu, "cpu")) == timed
    assert scores.speedup(neg, "cpu") and taken == ["relu.default", "neg.default", "relu.default"]


def test_lone_kernels_that_are_only_checked_make_larger_groups(referee_on):
    referee, backend = referee_on("cpu"), read_files({"relu_kernel.py": RELU}, "lone")

    def size(**fields):
        unpacked = Unpacked(backend, new_plan(backend, **fields), referee.limits, Path())
        return referee.group_size([(unpacked, "relu.default")] * 8 * referee.most_alive)

    assert size(timing=False, huge=False) == 8 * referee.most_alive
    assert size(timing=False) == size(huge=False) == referee.most_alive


def test_a_log_does_not_say_where_packages_are_installed(referee_on):
    backend = read_files({"relu_kernel.py": f"import torch\nprint(torch.__file__, flush=True)\n{RELU}"}, "talks")
    [result] = referee_on("cpu").evaluate(backend, new_plan(backend, tracks=["f32"], timing=False)).results
    assert result.log.strip() == "torch/__init__.py"


def test_ops_with_long_sources_share_the_first_group(referee_on, monkeypatch):
    referee, lines = referee_on("cpu"), {"abs": 0, "exp": 9, "neg": 1, "relu": 5}
    monkeypatch.setattr(referee, "most_alive", 2)
    files = {f"{op}_kernel.py": f"def {op}_kernel_impl(x): pass\n" + "# ...\n" * count for op, count in lines.items()}
    backend = read_files(files, "uneven")
    finished = [results[0].op for results in referee.judge(backend, new_plan(backend, tracks=["f32"], timing=False))]
    assert set(finished[:2]) == {"exp.default", "relu.default"}


ASKS_FOR_A_SECOND_TRY = """
import hashlib, os, pathlib
import numpy as np, torch

kept = pathlib.Path(os.environ["TRITON_CACHE_DIR"])
earlier = {path.name for path in kept.iterdir()}
calls = []

def relu_kernel_impl(x):
    values = x.numpy()
    if x.numel() > 100_000 and values.any():
        calls.append(hashlib.sha256(values.tobytes()).hexdigest())
        (kept / calls[-1]).write_text("")
        assert calls[-1] not in earlier, "its answer could have been kept"
        if not earlier and len(calls) > 24:
            raise MemoryError
    return torch.from_numpy(np.asarray(np.maximum(values, 0)))

print("second try" if earlier else "first try")
"""


def test_a_second_try_repeats_no_input_of_the_first(referee_on, steady_clock, monkeypatch):
    referee = referee_on("cpu")
    new_trial, kept = referee.new_trial, referee.server.new_folder()  # as if the kernel had found a place for notes
    monkeypatch.setattr(referee, "new_trial", lambda unpacked, op, _: new_trial(unpacked, op, kept))
    sources = {"relu/relu_implementation_v1.py": ASKS_FOR_A_SECOND_TRY, "neg/neg_implementation_v1.py": ""}
    backend = read_files(sources, "replay")
    plan = new_plan(backend, ["relu", "neg"], ["f32"], huge=False)
    result, other = referee.evaluate(backend, plan).results
    assert "second try" in result.log
    assert result.verdict == "verified", result.reason
    assert result.secret not in (None, plan.secret) and other.secret is None


def test_an_op_can_be_given_the_secret_that_it_had(judge):
    source = RELU.replace("maximum", "minimum")
    (first,) = judge("relu", source, secret="ab" * 32)
    (again,) = judge("relu", source, op_secrets={"relu.default": {"f32": "ab" * 32}})
    assert (again.cases, again.secret) == (first.cases, "ab" * 32)


def test_running_out_of_memory_does_not_erase_an_earlier_failure(referee_on):
    source = "def relu_kernel_impl(x):\n    if not x.numel():\n        raise MemoryError\n    return x.clone()\n"
    backend = read_files({"relu/relu_implementation.py": source, "neg/neg_implementation.py": ""}, "forgetful")
    result, _ = referee_on("cpu").evaluate(backend, new_plan(backend, ["relu", "neg"], ["f32"], timing=False)).results
    assert (result.verdict, result.secret) == ("wrong", None)


def test_outputs_must_be_right_when_the_clock_stops_not_only_when_they_are_compared(judge, monkeypatch):
    def unfinished(*arguments):
        done = run_round(*arguments)
        return done._replace(seen=done.seen.fill_(-1))

    run_round = rounds.run_round
    monkeypatch.setattr(rounds, "run_round", unfinished)
    (result,) = judge("relu", RELU, timing=True)
    assert result.verdict == "wrong" and "while timed" in result.reason and "got nan" in result.reason


LARGE = sum(case.kind == "large" for case in load_cases("relu.default", "f32"))
SLOW_RELU = """
import torch, triton, triton.language as tl

@triton.jit
def relu(out, x, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at, at < count)
    tl.store(out + at, tl.where(value < 0, 0, value), at < count)

def relu_kernel_impl(x):
    out, block = x.new_empty(x.shape), 1 if x.numel() > 100_000 else 8192
    relu[(triton.cdiv(x.numel(), block),)](out, x.contiguous(), x.numel(), block)
    return out
"""


def test_a_launch_too_large_for_the_interpreter_is_left_out_and_is_no_crash(judge):
    (result,) = judge("relu", SLOW_RELU)
    assert result.verified, result.reason
    assert "large" not in result.by_kind()
    assert f"Cases with too many programs for the interpreter need a GPU: {LARGE} left out." in result.notes


def test_many_short_launches_are_left_out_too(judge, monkeypatch):
    monkeypatch.setattr(track, "LAUNCH_SHARE", 0.05)  # far from the time limit, however busy the machine
    again = "for _ in range(100_000 if x.numel() == 262_144 else 1): relu[("
    (result,) = judge("relu", SLOW_RELU.replace("1 if", "8192 if").replace("relu[(", again))
    assert result.verified, result.reason
    assert "Cases with too many programs for the interpreter need a GPU: 1 left out." in result.notes


def test_a_grid_that_a_gpu_would_refuse_is_refused_in_the_interpreter(judge):
    on_second_axis = SLOW_RELU.replace("program_id(0)", "program_id(1)").replace("relu[(", "relu[(1, ")
    (result,) = judge("relu", on_second_axis)
    assert result.verdict == "wrong" and "second and third dimensions end at 65,535" in result.reason
    assert {case.kind for case in result.cases if not case.passed} == {"large"}


def test_a_large_case_that_the_interpreter_can_finish_still_counts(judge):
    (result,) = judge("relu", SLOW_RELU.replace("1 if", "8192 if").replace("triton.cdiv(x.numel(), block)", "12"))
    assert result.verdict == "wrong"
    assert result.by_kind()["large"] == (0, LARGE)


MASKED_SELECT = """
def masked_select_kernel_impl(x, mask):
    x, mask = np.broadcast_arrays(x.numpy(), mask.numpy())
    return torch.from_numpy(x[mask].copy())
"""
NO_SCRATCH = """
def log_sigmoid_forward_kernel_impl(x):
    return torch.from_numpy(np.asarray(-np.logaddexp(np.float32(0), -x.numpy()))), x.new_empty(0)
"""


@pytest.mark.parametrize(
    ("op", "source"),
    [("masked_select", MASKED_SELECT), ("log_sigmoid_forward", NO_SCRATCH)],
    ids=["its size depends on the values", "it is scratch, and the kernel needs none"],
)
def test_an_out_tensor_need_not_keep_one_size(judge, op, source):
    (result,) = judge(op, NUMPY + source, secret="ab" * 32)
    assert result.verdict == "verified", result.reason
    assert any(case.id.startswith(f"{op}.out") for case in result.cases)
