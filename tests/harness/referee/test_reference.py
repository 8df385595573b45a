"""torch.compile as a board's reference. The corpus shows that it stays a fallback in anybody's backend."""

import pytest

from harness.artifact import write_artifact
from harness.artifact.references import best_of_pytorch, keep_reference
from harness.backend import read_files, reference
from harness.backend.reference import reference_backend
from harness.cli._table import print_run
from harness.errors import InputError
from harness.referee import new_plan
from tests.toy import toy_backend, toy_environment, toy_result, toy_run


def test_compile_is_checked_timed_and_found_again(
    referee_on, device, steady_clock, one_timed_shape, monkeypatch, tmp_path
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    backend = reference_backend(["relu.default"])
    run = referee_on(device).evaluate(backend, new_plan(backend, tracks=["f32"], reference=True, huge=False))
    (result,) = run.results
    assert result.verified and len(result.timings) == 1, result.reason
    board = run.environment.board
    keep_reference(run, write_artifact(run, backend))
    assert best_of_pytorch(board)["relu.default", "f32"].value >= 1
    with pytest.raises(InputError, match="another board"):
        best_of_pytorch(toy_environment().board, next(tmp_path.rglob("*.zip")))


def test_attention_compiles_whichever_strides_its_kernel_gives(referee_on, device):
    backend = reference_backend(["attention.default", "attention_backward.default"])
    plan = new_plan(backend, tracks=["bf16"], reference=True, huge=False, timing=False)
    assert [(it.verdict, it.reason) for it in referee_on(device).evaluate(backend, plan).results] == [
        ("verified", "")
    ] * 2


def test_a_failed_reference_names_the_command_that_measures_it_again(referee_on, monkeypatch, capsys):
    monkeypatch.setattr(reference, "KERNEL", "def {function}(x):\n    raise RuntimeError('does not compile')\n")
    backend = reference_backend(["relu.default"])
    print_run(referee_on("cpu").evaluate(backend, new_plan(backend, tracks=["f32"], reference=True, timing=False)))
    printed = capsys.readouterr().out
    assert "$ opboard reference --device cpu --ops relu.default --tracks f32\n" in printed
    assert "eval" not in printed


def test_references_of_some_ops_add_up_and_the_latest_counts(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for speedups in ({"relu.default": 2, "exp.default": 2}, {"exp.default": 4}):
        backend = reference_backend(speedups)
        run = toy_run(backend, [toy_result(op, speedup=speedup) for op, speedup in speedups.items()])
        run = run.model_copy(update={"plan": run.plan.model_copy(update={"reference": True})})
        keep_reference(run, write_artifact(run, backend))
    next(tmp_path.rglob("*.zip")).with_name("cut-short.zip").write_bytes(b"PK")
    found = {op: best.value for (op, _), best in best_of_pytorch(run.environment.board).items()}
    assert found == pytest.approx({"relu.default": 2, "exp.default": 4})
    assert best_of_pytorch(toy_environment("Another device").board) == {}


def test_no_other_source_is_judged_as_the_reference(referee_on):
    files = reference_backend(["relu.default"]).files
    backend = read_files(files | {"helper.py": "print('hello')"}, "torch.compile")
    with pytest.raises(InputError, match="its source is another"):
        referee_on("cpu").evaluate(backend, new_plan(backend, reference=True))


def test_an_ordinary_artifact_is_no_reference(tmp_path):
    run = toy_run(toy_backend())
    (tmp_path / "run.zip").write_bytes(write_artifact(run, toy_backend()))
    with pytest.raises(InputError, match=r"not a torch\.compile reference"):
        best_of_pytorch(run.environment.board, tmp_path / "run.zip")
