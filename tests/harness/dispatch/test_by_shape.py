import functools
import json
import shutil
import warnings
import zipfile
from types import SimpleNamespace

import pytest
import torch

import harness
from harness.artifact import write_artifact
from harness.backend import read_backend
from harness.compat import router
from harness.dispatch import addresses, enabled, route, trial
from harness.errors import InputError
from harness.referee import new_plan
from tests.harness.dispatch.backends import artifact, kernel, measured, ran, uses, write
from tests.toy import toy_backend, toy_run

RELU = measured("relu.default", shapes={"f32[4, 8]": 2, "f32[2, 8]": 0.9, "f32[3, 8]": 1.005})


@pytest.fixture
def no_compiler(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(tmp_path / "no-compiler"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(router, "library", router.library.__wrapped__)
    monkeypatch.setattr(enabled, "_router_is_built", functools.cache(enabled._router_is_built.__wrapped__))


def test_only_the_shapes_and_tracks_that_beat_eager_are_served(tmp_path):
    run = artifact(tmp_path, [RELU, measured("relu.default", "bf16", "wrong")])
    x = torch.ones(4, 8)
    with harness.enable(run) as kernels:
        assert ran(x.relu())
        others = [x[:2], x[:3], x[:1], x.bfloat16(), x.t().contiguous().t()]
        assert not any(ran(other.relu()) for other in others)
        assert not ran(x.relu_())
    assert (uses(kernels)["relu.default"].served, uses(kernels)["relu.default"].passed) == (1, 5)


def test_force_serves_every_shape_but_still_only_what_is_verified(tmp_path):
    run = artifact(
        tmp_path, [RELU, measured("relu.default", "bf16", "wrong"), measured("neg.default", verdict="fallback")]
    )
    x = torch.ones(3)
    with harness.enable(run, force=True) as kernels:
        assert [ran(y) for y in (x.relu(), x.clone().relu_(), x.bfloat16().relu(), x.neg())] == [
            True,
            True,
            False,
            False,
        ]
    assert uses(kernels)["neg.default"].note == "not verified: fallback"


def test_options_are_part_of_a_shape_and_operands_are_not(tmp_path):
    results = [
        measured("_softmax.default", shapes={"f32[4, 4], 1, False": 2}),
        measured("add.Tensor", shapes={"f32[4, 4], 0.5, alpha=1": 2}),
    ]
    x = torch.ones(4, 4)
    with harness.enable(artifact(tmp_path, results)):
        got = [x.softmax(1), x.softmax(0), x + 0.25, x + 3, x + x]
    assert list(map(ran, got)) == [True, False, True, True, False]


def test_without_a_compiler_it_says_so_once_and_serves_the_boards_shapes_through_python(tmp_path, no_compiler):
    run = artifact(tmp_path, [RELU])
    with pytest.warns(UserWarning) as warned:
        for _ in range(2):
            with harness.enable(run) as kernels, kernels.learning():
                assert ran(torch.ones(4, 8).relu()) and not ran(torch.ones(5).relu())
    assert len(warned) == 1 and "needs a C++20 compiler" in str(warned[0].message) and not kernels.native


@pytest.mark.filterwarnings("ignore:.*compiler")
@pytest.mark.parametrize(
    "result",
    [
        measured("relu.default", shapes={"f32[4]": 2}, eager_us=8),
        measured("relu.default", shapes={"f32[4]": 0.5}),
        measured("relu.default"),
    ],
)
def test_without_a_compiler_an_op_with_nothing_to_gain_is_not_registered(tmp_path, no_compiler, result):
    before = torch._C._dispatch_dump("aten::relu")
    with pytest.warns(UserWarning, match="on no shape does its call time beat eager"):
        harness.enable(artifact(tmp_path, [result]))
    assert torch._C._dispatch_dump("aten::relu") == before


def test_a_withheld_time_does_not_count(tmp_path):
    withheld = tuple(timing.model_copy(update={"withheld": "under the floor"}) for timing in RELU.call_timings)
    with harness.enable(artifact(tmp_path, [RELU.model_copy(update={"call_timings": withheld})])):
        assert not ran(torch.ones(4, 8).relu())


@pytest.mark.filterwarnings("ignore:.*disagree")
@pytest.mark.parametrize(
    ("body", "kernel_s", "why"),
    [
        ("return x.clamp_min(0)", -1, ""),
        ("return x.clamp_min(0)", 1, trial.SLOWER),
        ("return x.clamp_min(0) * 1.001", -1, trial.DISAGREES),
    ],
)
def test_a_new_shape_is_kept_only_if_it_agrees_and_wins(tmp_path, monkeypatch, body, kernel_s, why):
    clock = SimpleNamespace(now=0, perf_counter=lambda: clock.now)
    monkeypatch.setattr(trial, "time", clock)
    files = kernel("relu.default", f"trial.time.now += {kernel_s}; {body}", "from harness.dispatch import trial")
    with harness.enable(artifact(tmp_path, [RELU], files)) as kernels:
        assert all(torch.arange(-1.0, 2).relu().tolist() == [0, 0, 1] for _ in range(10))
    assert (kernels.served, list(uses(kernels)["relu.default"].reasons)) == ((0, [why]) if why else (8, []))


def test_a_kernel_that_raises_in_a_trial_has_written_nothing(tmp_path):
    x, run = torch.ones(2), artifact(tmp_path, [measured("neg_.default")], kernel("neg_.default", "x.neg_(); 1 / 0"))
    with harness.enable(run) as kernels, kernels.learning(), pytest.warns(UserWarning, match="ZeroDivisionError"):
        assert x.neg_().tolist() == [-1, -1]


@pytest.mark.parametrize("huge", [True, False, None])
def test_force_serves_huge_arguments_and_results_only_where_the_board_tried_them(tmp_path, monkeypatch, huge):
    monkeypatch.setattr(addresses, "HUGE", 16)
    run, x = artifact(tmp_path, [measured("add.Tensor").model_copy(update={"huge": huge})]), torch.ones(16)
    with harness.enable(run, force=True):
        got = [x[:4] + 1, x + 1, x[::15] + 1, x[:4] + x[:4, None]]
    assert list(map(ran, got)) == [True, *[bool(huge)] * 3]


def test_a_kernel_is_imported_when_its_op_first_needs_it(tmp_path):
    files = kernel("relu.default", top="torch.rand(1)") | kernel("neg.default", top="raise SystemExit(1)")
    run, x = artifact(tmp_path, [RELU, measured("neg.default")], files), torch.ones(4, 8)
    with warnings.catch_warnings(action="error"):
        kernels, state = harness.enable(run), torch.get_rng_state()
        assert ran(x.relu()) and torch.equal(state, torch.get_rng_state())
    with kernels.learning(), pytest.warns(UserWarning, match="importing it raised SystemExit") as warned:
        assert (x.neg()[0, 0], x[0].neg()[0]) == (-1, -1)
    assert len(warned) == 1 and "SystemExit" in uses(kernels)["neg.default"].note


def test_routers_nest_and_may_end_in_any_order(tmp_path):
    before, x = torch._C._dispatch_dump("aten::relu"), torch.ones(4, 8)
    outer = harness.enable(artifact(tmp_path / "outer", [RELU]))
    with harness.enable(artifact(tmp_path, [RELU], kernel("relu.default", "return torch.full_like(x, 8)"))) as inner:
        assert x.relu()[0, 0] == 8
    assert ran(x.relu())
    with inner:
        outer.disable()
        assert (x.relu()[0, 0], x[:1].relu()[0, 0]) == (8, 1)
    assert torch._C._dispatch_dump("aten::relu") == before


def test_a_shape_whose_result_needs_laying_out_again_is_left_to_pytorch(tmp_path):
    result = measured("relu.default", shapes={"f32[8, 4](stride=[1, 8])": 2})
    run = artifact(tmp_path, [result], kernel("relu.default", "return torch.full(x.shape, 7.0)"))
    with harness.enable(run):
        first, second = (torch.ones(4, 8).t().relu() for _ in range(2))
    assert (first.stride(), ran(first), ran(second)) == ((1, 8), True, False)


def test_an_artifact_keeps_its_evidence_when_unpacked_or_packed_again(tmp_path):
    zipfile.ZipFile(artifact(tmp_path, [RELU])).extractall(tmp_path / "outer/run")
    again = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "outer")
    for path in (tmp_path / "outer/run", again):
        with harness.enable(path):
            assert ran(torch.ones(4, 8).relu()) and not ran(torch.ones(4).relu())
    write(tmp_path / "outer/run/source", kernel("relu.default", "return x"))
    with pytest.raises(InputError, match="the source is not what"):
        harness.enable(tmp_path / "outer/run")


def test_a_changed_artifact_is_refused(tmp_path):
    with zipfile.ZipFile(run := artifact(tmp_path, [RELU]), "a") as archive:
        archive.writestr("source/extra.py", "")
    with pytest.raises(InputError, match="not intact"):
        harness.enable(run)


def test_an_artifact_of_another_kind_of_device_is_refused(tmp_path):
    with pytest.raises(InputError, match="judge them on cpu first"):
        harness.enable(artifact(tmp_path, [RELU], device="cuda"), device="cpu")


def test_damaged_evidence_is_named(tmp_path):
    files = kernel("relu.default") | {"backend.toml": "", "evidence.json": json.dumps([{"op": "relu.default"}])}
    with pytest.raises(InputError, match=r"evidence\.json is not valid \(0\.board"):
        harness.enable(write(tmp_path, files))


def test_the_shapes_that_the_referee_timed_for_a_trace_are_the_ones_served(tmp_path, referee_on):
    trace = "Operator: aten.add_.Tensor\ncnt: 2, ((T([256, 512], f32, stride=(1, 256)), T([512], f32)), {'alpha': 2})"
    backend = read_backend("fixtures/backends/numpy")
    run = referee_on("cpu").evaluate(backend, new_plan(backend, ["add.Tensor"], ["f32"], shapes=trace))
    ((result,), (timing,)) = run.results, run.results[0].call_timings
    # Whether NumPy beats eager depends on the machine.
    fast = measured("add.Tensor", shapes={timing.arguments: 2}).call_timings
    run = run.model_copy(update={"results": (result.model_copy(update={"call_timings": fast}),)})
    (tmp_path / "run.zip").write_bytes(write_artifact(run, backend))
    x, y = torch.ones(512, 256).t(), torch.ones(512)
    with harness.enable(tmp_path / "run.zip") as kernels:
        assert torch.add(x, y, alpha=2).eq(3).all() and kernels.served == 1
        assert torch.add(x.contiguous(), y, alpha=2).eq(3).all() and kernels.served == 1


def test_every_tensor_of_a_call_with_many_is_part_of_its_shape(tmp_path):
    result = measured("addcmul.default", shapes={"f32[4, 8], f32[4, 8], f32[8]": 2})
    x, y, row = (torch.ones(shape) for shape in ((4, 8), (4, 8), 8))
    with harness.enable(artifact(tmp_path, [result])):
        calls = [(y, row), (y, row.double()), (y, row[:1]), (x, row), (y.t().contiguous().t(), row), (y, row)]
        assert [ran(x.addcmul(*call)) for call in calls * 2] == [True, False, False, True, False, True] * 2


def test_a_call_is_decided_once_however_often_the_backend_is_entered(tmp_path, monkeypatch):
    decided, signature_of = [], route.signature_of
    monkeypatch.setattr(route, "signature_of", lambda *of: decided.append(of) or signature_of(*of))
    kernels = harness.enable(artifact(tmp_path, [measured("addcmul.default", shapes={"f32[4], f32[4], f32[4]": 2})]))
    for _ in range(2):
        with kernels:
            assert ran(torch.addcmul(torch.ones(4), torch.ones(4), torch.ones(4)))
    assert len(decided) == 1


def test_an_artifact_is_held_to_the_limits_of_any_zip(tmp_path, monkeypatch):
    backend = toy_backend()
    (tmp_path / "run.zip").write_bytes(write_artifact(toy_run(backend), backend))
    monkeypatch.setattr("harness.backend.entries.MAX_ENTRIES", 3)
    with pytest.raises(InputError, match="more files than the limit"):
        harness.enable(tmp_path / "run.zip")
