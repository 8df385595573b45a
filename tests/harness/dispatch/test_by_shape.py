import json
import shutil
import zipfile

import pytest
import torch

import harness
from harness.artifact import write_artifact
from harness.backend import read_backend
from harness.dispatch import launches, pytorch, route
from harness.errors import InputError
from harness.referee import new_plan
from tests.harness.dispatch.backends import artifact, kernel, measured, ran, uses, write

RELU = measured("relu.default", shapes={"f32[4, 8]": 2, "f32[2, 8]": 0.9, "f32[3, 8]": 1.005})


@pytest.fixture(autouse=True)
def steady_registration(monkeypatch):
    monkeypatch.setattr(pytorch, "registration_us", lambda: 5)


def test_only_the_shapes_and_tracks_that_beat_eager_are_served(tmp_path, device):
    run = artifact(tmp_path, [RELU, measured("relu.default", "bf16", "wrong")], device=device)
    x = torch.ones(4, 8, device=device)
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


@pytest.mark.parametrize(
    ("result", "why"),
    [
        (measured("relu.default", shapes={"f32[4]": 2}, eager_us=8), "saves less than a Python registration costs"),
        (measured("relu.default", shapes={"f32[4]": 0.5}), "does not beat eager"),
        (measured("relu.default"), "no call time"),
    ],
)
def test_an_op_with_nothing_to_gain_is_not_registered(tmp_path, result, why):
    before = torch._C._dispatch_dump("aten::relu")
    with pytest.warns(UserWarning, match=why):
        harness.enable(artifact(tmp_path, [result]))
    assert torch._C._dispatch_dump("aten::relu") == before


def test_a_withheld_time_does_not_count(tmp_path):
    withheld = tuple(timing.model_copy(update={"withheld": "under the floor"}) for timing in RELU.call_timings)
    with pytest.warns(UserWarning, match="does not beat eager"):
        harness.enable(artifact(tmp_path, [RELU.model_copy(update={"call_timings": withheld})]))


@pytest.mark.parametrize(("others_for_each_win", "stays"), [(50, True), (500, False)])
def test_an_op_stays_only_while_its_wins_pay_for_its_other_calls(tmp_path, others_for_each_win, stays):
    timed, other, before = torch.ones(4, 8), torch.ones(1), torch._C._dispatch_dump("aten::relu")
    with harness.enable(artifact(tmp_path, [RELU])) as kernels:
        for _ in range(20):
            timed.relu()
            assert all(other.relu().item() == 1 for _ in range(others_for_each_win))
        assert ran(timed.relu()) == stays == (torch._C._dispatch_dump("aten::relu") != before)
    assert ("lost more time" in uses(kernels)["relu.default"].note) != stays


@pytest.mark.gpu
@pytest.mark.parametrize("gpu_is_busy", [True, False])
def test_a_slow_launch_stays_only_while_the_gpu_has_other_work(tmp_path, gpu_is_busy):
    slow = kernel("relu.default", "time.sleep(0.0005); return torch.full_like(x, 7)", "import time")
    x = torch.ones(4, 8, device="cuda")
    with harness.enable(artifact(tmp_path, [RELU], slow, device="cuda")) as kernels:
        x.relu()
        torch.cuda._sleep(1 << 30 if gpu_is_busy else 0)  # cycles
        last = [x.relu() for _ in range(60)][-1]
    assert ran(last) == gpu_is_busy
    assert ("waited for its launches" in uses(kernels)["relu.default"].note) != gpu_is_busy


@pytest.mark.parametrize("gpu_is_busy", [True, False])
def test_few_launches_are_watched_and_each_stands_for_the_others(tmp_path, monkeypatch, gpu_is_busy):
    watched = []

    def launch_of_400_us(launch):
        watched.append(launch)
        return launch(), 0 if gpu_is_busy else 400

    monkeypatch.setattr(launches, "watched", launch_of_400_us)
    with harness.enable(artifact(tmp_path, [RELU])) as kernels:
        kernels._routes[0].watch_at = 0  # as on a GPU
        served = sum(ran(torch.ones(4, 8).relu()) for _ in range(1000))
    # A call saves 495 us and is charged 800, which uses up the patience in about 33.
    assert served == 1000 if gpu_is_busy else 20 < served < 40
    assert 5 < len(watched) < 40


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


def test_every_tensor_of_a_call_with_many_is_part_of_its_shape(tmp_path, device):
    result = measured("addcmul.default", shapes={"f32[4, 8], f32[4, 8], f32[8]": 2})
    x, y, row = (torch.ones(shape, device=device) for shape in ((4, 8), (4, 8), 8))
    with harness.enable(artifact(tmp_path, [result], device=device)):
        calls = [(y, row), (y, row.double()), (y, row[:1]), (x, row), (y.t().contiguous().t(), row), (y, row)]
        assert [ran(x.addcmul(*call)) for call in calls * 2] == [True, False, False, True, False, True] * 2


def test_a_call_is_decided_once_however_often_the_backend_is_entered(tmp_path, monkeypatch):
    decided, track_of = [], route.track_of
    monkeypatch.setattr(route, "track_of", lambda *of: decided.append(of) or track_of(*of))
    kernels = harness.enable(artifact(tmp_path, [measured("addcmul.default", shapes={"f32[4], f32[4], f32[4]": 2})]))
    for _ in range(3):
        with kernels:
            assert ran(torch.addcmul(torch.ones(4), torch.ones(4), torch.ones(4)))
    assert len(decided) == 1
