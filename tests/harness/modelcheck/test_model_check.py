import json
import shutil
import sys

import pytest
import torch
from typer.testing import CliRunner

from harness.cli import build_app
from harness.dispatch import lessons
from harness.dispatch.trial import KernelTrial
from harness.errors import InputError
from harness.modelcheck import check, gpt
from harness.suite.traces.text import read_trace
from tests.harness.dispatch.backends import artifact, kernel, measured, write
from tests.toy import toy_result


@pytest.fixture
def model_check(tmp_path, monkeypatch):
    monkeypatch.setattr(check, "ROUNDS", 1)

    def model_check(path, *options, device="cpu"):
        given = [path, "--device", device, "--size", "tiny", "--out", tmp_path / "page.html", *options]
        return CliRunner().invoke(build_app(), ["model-check", *map(str, given)], catch_exceptions=False)

    return model_check


def test_an_honest_backend_agrees_while_the_model_learns(model_check, tmp_path):
    backend = shutil.copytree("fixtures/backends/numpy", tmp_path / "numpy", ignore=shutil.ignore_patterns("mm"))
    write(backend, {"backend.toml": 'name = "<b>ours</b>"'})
    done = model_check(backend, "--json", "--trace", tmp_path / "calls.txt")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["passed"]) == (0, True)
    for losses in found["losses"].values():
        assert len(losses) == 50 and losses[-1] < 0.6 * losses[0]
    assert 0.2 < found["served_calls"] / found["calls"] < 0.8
    assert all(ms > 0 for passes in found["times"].values() for ms in passes.values())
    page = (tmp_path / "page.html").read_text()
    assert "<h1>&lt;b&gt;ours&lt;/b&gt; agrees with eager</h1>" in page
    assert all(repr(losses[-1]) in page for losses in found["losses"].values())
    traced = read_trace((tmp_path / "calls.txt").read_text())
    assert sum(entry.times for entry in traced if entry.op == "gelu.default") == gpt.SIZES["tiny"].layers


@pytest.mark.parametrize(
    ("op", "body", "failing"),
    [
        ("gelu.default", "return torch.nn.functional.gelu(x.bfloat16()).float()", {"logits", "gradients"}),
        ("gelu.default", "return x * torch.nan", {"logits", "gradients", "loss"}),
        ("sum.dim_IntList", "return torch.sum(x, *args) * 1.001", {"gradients"}),
        ("mul_.Tensor", "x.mul_(*args).mul_(0.9)", {"loss"}),  # which only the optimiser calls
    ],
)
def test_a_wrong_kernel_fails_the_comparisons_that_it_reaches(model_check, tmp_path, device, op, body, failing):
    if device == "cuda" and op == "mul_.Tensor":
        pytest.skip("on a GPU the optimiser calls _foreach ops")
    done = model_check(write(tmp_path / "b", kernel(op, body)), "--json", "--steps", 3, "--dtype", "f32", device=device)
    comparisons = json.loads(done.stdout)["comparisons"]
    assert (done.exit_code, {name for name, one in comparisons.items() if not one["passed"]}) == (1, failing)


def test_a_backend_that_the_model_never_reaches_is_not_said_to_agree(model_check, tmp_path):
    done = model_check(write(tmp_path / "b", kernel("acos.default", "return x")), "--steps", 2)
    assert done.exit_code == 0 and "No kernel of b ran" in done.stdout
    assert "agrees" not in done.stdout and "passed on" not in done.stdout


def test_a_kernel_on_which_the_model_raises_is_blamed(model_check, tmp_path):
    done = model_check(write(tmp_path / "b", kernel("gelu.default", "return x[:1, :1, :1].clone()")), "--json")
    found = json.loads(done.stdout)
    assert (done.exit_code, found["passed"]) == (1, False) and found["error"].endswith("checks them: gelu.default")


def test_a_spike_in_eagers_own_curve_excuses_nothing_before_it():
    exact, eager = [4.0, 3.0, 2.0, 1.5], [4.0, 3.0, 9.0, 1.5]
    wrong, spiking = (
        check._compare_curves({"eager": eager, "backend": backend}, exact, 0.03)
        for backend in ([4.0, 3.6, 2.0, 1.5], [4.0, 3.0, 2.0, 7.0])
    )
    assert (wrong.passed, spiking.passed) == (False, True)
    assert wrong.where == "step 2 of the first 2, after which eager is unstable"


def test_it_says_when_no_kernel_ran(model_check, tmp_path):
    done = model_check(
        write(tmp_path / "b", kernel("relu.default") | {"backend.toml": 'tracks = ["bf16"]'}), "--steps", 1
    )
    assert "in bf16" in done.stdout and "It served 0 of" in done.stdout and "No kernel ran" in done.stderr


def test_a_page_that_cannot_be_written_is_refused_before_training(model_check, tmp_path):
    with pytest.raises(InputError, match="cannot write"):
        model_check("fixtures/backends/numpy", "--out", tmp_path / "missing/page.html")


def test_the_model_does_not_see_the_future():
    model, (tokens, targets) = gpt.GPT(gpt.SIZES["tiny"]), gpt.batches(gpt.SIZES["tiny"], 1)[0]
    changed = torch.cat([tokens[:, :-1], tokens[:, -1:] + 1], dim=1)
    same = (model(tokens, targets)[0] == model(changed, targets)[0]).all(dim=-1).all(dim=0)
    assert same[:-1].all() and not same[-1]


OWN_MODEL = """
import torch
from torch import nn

def example():
    print("building")
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.ReLU(), nn.Linear(16, 4), nn.Softmax(-1)
    return nn.Sequential(*layers), torch.randn(32, 8)
"""


@pytest.fixture
def own_model(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "mine.py").write_text(OWN_MODEL)
    return f"{tmp_path}/mine.py:example"


def run(*arguments):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), catch_exceptions=False)


@pytest.mark.parametrize(
    ("body", "options", "passed"),
    [
        ("return x.clamp_min(0)", [], {"outputs": True, "gradients": True}),
        ("return x.clamp_min(0) * 1.01", [], {"outputs": False, "gradients": False}),
        ("return x.clamp_min(0)", ["--no-backward"], {"outputs": True}),
    ],
)
def test_a_users_model_is_compared_and_timed_op_by_op(tmp_path, own_model, device, body, options, passed):
    backend, page = write(tmp_path / "b", kernel("relu.default", body)), tmp_path / "page.html"
    given = ["--device", device, "--dtype", "f32", "--out", page, "--json", *options]
    done = run("model-check", backend, "--model", own_model, *given)
    found = json.loads(done.stdout)
    assert {name: one["passed"] for name, one in found["comparisons"].items()} == passed
    assert done.exit_code == (not passed["outputs"]) and found["times"]["backend"]["forward_ms"] > 0
    (row,) = found["savings"]
    assert (row["op"], row["calls"], row["served"]) == ("relu.default", 1, 1)
    assert row["saved_ms"] == row["eager_ms"] - row["backend_ms"] and "in one step" in page.read_text()


def test_an_artifacts_kernels_have_been_tried_before_the_model_is_compared(tmp_path, own_model, monkeypatch):
    monkeypatch.setattr(lessons, "folder", lambda: tmp_path)
    monkeypatch.setattr(KernelTrial, "saved_on_cpu", lambda trial: 1.0)
    # Right in its trial, which is its first call, and wrong after that.
    files = kernel("relu.default", "calls.append(1); return x.clamp_min(0) * (1 + (len(calls) > 1))", "calls = []")
    judged = artifact(tmp_path, [measured("relu.default")], files)
    done = run("model-check", judged, "--model", own_model, "--out", tmp_path / "page.html")
    assert done.exit_code == 1 and "differs from eager" in done.stdout


def test_a_hugging_face_model_is_taken_as_trace_takes_it(tmp_path):
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": 16, "n_head": 2, "vocab_size": 200, "n_positions": 8}
    (tmp_path / "config.json").write_text(json.dumps(config))
    given = ["--model", tmp_path / "config.json", "--batch", 2, "--device", "cpu", "--out", tmp_path / "page.html"]
    done = run("model-check", "fixtures/backends/numpy", *given)
    assert done.exit_code == 0 and "agrees with eager" in done.stdout and "tanh.default" in done.stdout


def test_a_model_that_raises_is_named(tmp_path, own_model):
    with pytest.raises(InputError, match=r"example raised RuntimeError: .*cannot be multiplied"):
        run("model-check", "fixtures/backends/numpy", "--model", own_model, "--input", "4x9", "--out", tmp_path / "p")


def test_trace_shows_each_ops_share_and_the_best_kernel_for_it(tmp_path, own_model):
    def judged(name, *results):
        return artifact(
            tmp_path / name, [toy_result(op, track, kernel=next(iter(kernel(op))), **how) for op, track, how in results]
        )

    slow = judged("slow", ("relu.default", "f32", {"speedup": 1.25}), ("mm.default", "f32", {"verdict": "wrong"}))
    fast = judged("fast", ("relu.default", "f32", {"speedup": 2}), ("addmm.default", "bf16", {"speedup": 3}))
    done = run("trace", own_model, "--dtype", "f32", "--kernels", slow, "--kernels", fast, "-o", tmp_path / "calls.txt")
    rows = {row[0]: row[1:] for row in map(str.split, done.stdout.partition("\n\n")[0].splitlines()[1:])}
    assert sum(float(row[1].rstrip("%")) for row in rows.values()) == pytest.approx(100, abs=1)
    assert rows["relu.default"][2] == "2.00x" and "t.default" not in rows
    assert (rows["addmm.default"][::2], rows["mm.default"][2]) == (["2", "none"], "none")
    assert read_trace(run("trace", own_model).stdout)  # which holds nothing else
