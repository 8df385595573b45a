import json
import shutil

import pytest
import torch
from typer.testing import CliRunner

from harness.cli import build_app
from harness.errors import InputError
from harness.modelcheck import check, gpt
from harness.suite.traces.text import read_trace
from tests.harness.dispatch.backends import kernel, write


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
