import json
import pkgutil
import re
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from harness import cli
from harness.artifact import write_artifact
from harness.artifact.references import keep_reference
from harness.backend import read_files
from harness.backend.reference import reference_backend
from harness.backend.starter import example, starter_files, version_path
from harness.cli._figures import exit_status
from harness.cli._json import as_json
from harness.cli._table import print_run
from harness.cli._versions import print_side_by_side
from harness.referee.checkpoint import Checkpoint
from harness.scores import Speedup
from harness.suite.cases import timed_cases
from harness.suite.index import load_suite
from tests.toy import toy_backend, toy_result, toy_run

NUMPY = Path(__file__).parents[3] / "fixtures/backends/numpy"


@pytest.fixture
def opboard(monkeypatch, capsys, referee_on, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("harness.cli.eval.start_referee", lambda *_: nullcontext(referee_on("cpu")))

    def opboard(*arguments):
        monkeypatch.setattr(sys, "argv", ["opboard", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return opboard


@pytest.mark.parametrize(
    ("body", "ops", "broken"),
    [
        ("return np.summ(x)", "sum", True),
        ("return np.summ(x)", "sum.dim_IntList", False),  # the file may be meant for the other overload
        ("raise NotImplementedError", "sum", False),
        ("assert x.dtype == torch.bfloat16", "sum", False),
        ("if x.dtype != torch.bfloat16: raise TypeError('bf16 only')", "sum", False),
    ],
)
def test_a_family_kernel_that_raises_on_every_overload_by_accident_is_a_failure(opboard, tmp_path, body, ops, broken):
    source = f"import numpy as np, torch\ndef sum_kernel_impl(x, *rest, dtype=None):\n    {body}\n"
    read_files({"sum/sum_implementation_v1.py": source}, "sums").write_to(tmp_path / "sums")
    status, out, _ = opboard("eval", tmp_path / "sums", "--ops", ops, "--tracks", "f32", "--no-timing")
    assert "not implemented" in out
    assert (f"$ opboard debug {tmp_path}/sums --ops sum." in out) == broken
    assert status == broken


def test_no_command_is_spoken_of_where_none_is_shown(opboard, tmp_path):
    source = "import missing_module\ndef relu_kernel_impl(x): pass\n"
    read_files({"relu/relu_implementation_v1.py": source}, "broken").write_to(tmp_path / "broken")
    status, out, _ = opboard("eval", tmp_path / "broken", "--tracks", "f32")
    assert status == 1 and "unloadable" in out
    assert "such a command" not in out


def test_a_family_kernel_that_works_on_one_overload_is_no_failure():
    results = [toy_result("sum.default"), toy_result("sum.dim_IntList", verdict="not_implemented")]
    run = toy_run(toy_backend(), results)
    run = run.model_copy(update={"plan": run.plan.model_copy(update={"ops": ("sum.default", "sum.dim_IntList")})})
    assert exit_status(run) == 0
    assert exit_status(run.model_copy(update={"results": results[1:]})) == 1


def test_json_has_a_row_for_each_op_and_track(opboard, referee_on, tmp_path, steady_clock):
    compiled = reference_backend(["relu.default"])
    run = toy_run(compiled, [toy_result("relu.default", speedup=4)], referee_on("cpu").environment)
    run = run.model_copy(update={"plan": run.plan.model_copy(update={"reference": True})})
    keep_reference(run, write_artifact(run, compiled))
    status, out, _ = opboard("eval", NUMPY, "--ops", "relu", "--tracks", "f32", "--json", "--out", tmp_path / "run.zip")
    (row,) = json.loads(out)["results"]
    assert (status, row["op"], row["track"], row["verified"]) == (0, "relu.default", "f32", True)
    assert row["passed"] == row["total"] > 50 and row["speedup"] == pytest.approx(4 * row["speedup_over_best"])
    assert opboard("verify", tmp_path / "run.zip")[0] == 0


def test_a_long_name_stays_on_one_line_in_a_pipe(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    op = "max_pool2d_with_indices_backward.default"
    print_run(toy_run(toy_backend("long", [op])))
    assert re.search(rf"^{op} +f32 +verified .* to ", capsys.readouterr().out, re.MULTILINE)


def test_every_commands_module_is_listed():
    modules = {module.name for module in pkgutil.iter_modules(cli.__path__) if not module.name.startswith("_")}
    assert modules == {module for group in cli.GROUPS.values() for module in group}


def test_a_wrong_kernel_exits_with_1_and_says_how_to_run_its_case(opboard, tmp_path):
    (tmp_path / "relu_kernel.py").write_text("def relu_kernel_impl(x):\n    return x.clone()\n")
    status, out, _ = opboard("eval", tmp_path, "--tracks", "f32")
    assert status == 1
    assert "wrong" in out and "expected 0.0" in out and f"$ opboard eval {tmp_path} " in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ops", "rleu"], "did you mean relu"),
        (["--ops", "silu"], "no kernel for silu"),
        (["--tracks", "f64"], "no track named 'f64'"),
        (["--secret", "abc"], "64 hexadecimal digits"),
        (["--out", "/no/such/folder/run.zip"], "cannot write"),
        (["--ops", "relu", "--case", "nothing"], "no case nothing"),
    ],
)
def test_unusable_input_exits_with_2(opboard, arguments, message):
    status, out, err = opboard("eval", NUMPY, *arguments)
    assert (status, out) == (2, "") and message in err


def test_a_fault_of_ours_exits_with_3(opboard, monkeypatch):
    monkeypatch.setattr("harness.referee.trial.cases_for", lambda *_: 1 / 0)
    assert opboard("eval", NUMPY, "--ops", "relu", "--tracks", "f32", "--no-timing")[0] == 3


def test_an_interrupted_run_goes_on_unless_the_source_changed(opboard, monkeypatch, tmp_path):
    backend = shutil.copytree(NUMPY, tmp_path / "backend")
    arguments = "eval", backend, "--ops", "relu,neg", "--tracks", "f32", "--no-timing", "--json"
    add = Checkpoint.add

    def interrupted():
        def add_and_stop(self, results):
            add(self, results)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setattr(Checkpoint, "add", add_and_stop)
            assert opboard(*arguments)[0] == 130

    interrupted()
    status, out, err = opboard(*arguments)
    assert status == 0 and "Going on after 1 finished" in err
    assert [row["op"] for row in json.loads(out)["results"]] == ["relu.default", "neg.default"]

    interrupted()
    (backend / "arrays.py").write_text((backend / "arrays.py").read_text() + "# changed\n")
    assert "Going on" not in opboard(*arguments)[2]


def test_two_versions_side_by_side_on_ones_own_shapes(opboard, tmp_path, steady_clock):
    right = example(load_suite().ops["relu.default"], "numpy")
    versions = {
        version_path("relu.default", 1): "def relu_kernel_impl(x): return x.clone()",
        version_path("relu.default", 2): right,
    }
    read_files(versions, "").write_to(tmp_path)
    trace = tmp_path / "trace.txt"
    trace.write_text(
        "Operator: aten.relu.default\ncnt: 1, ((T([4099], f32),), {})\nOperator: c10d.send\ncnt: 1, ((), {})"
    )
    status, out, err = opboard("eval", tmp_path, "--tracks", "f32", "--shapes", trace, "--against", "v1")
    assert (status, err) == (0, "") and re.search(r"\(f32\[4099].*us, eager .* us, .*x", out)
    assert re.search(r"relu.default \[f32]: wrong \d+/\d+ -> verified at 1.000x", out)


def toy_relu(speedup):
    return toy_run(toy_backend(ops=["relu.default"]), [toy_result("relu.default", speedup=speedup)])


@pytest.mark.parametrize(("old", "said"), [(1, "faster"), (1.9, "the same within the intervals"), (4, "slower")])
def test_a_change_counts_only_beyond_the_intervals(capsys, old, said):
    print_side_by_side(toy_relu(2), toy_relu(old), "v1")
    *_, outcome, shape = capsys.readouterr().out.splitlines()
    assert outcome.endswith(said) and shape.split()[:6] == [
        f"{100 / old:.1f}",
        "us",
        "->",
        "50.0",
        "us",
        f"{2 / old:.2f}x",
    ]


def test_a_withheld_time_is_said_in_the_row_the_count_and_the_comparison(capsys):
    result = toy_result("relu.default")
    result = result.model_copy(update={"timings": [result.timings[0].model_copy(update={"withheld": "throttled"})]})
    print_run(run := toy_run(toy_backend(ops=["relu.default"]), [result]))
    print_side_by_side(toy_relu(2), run, "v1")
    said = r"2/2 +withheld.*Not judged: 1 speedup \(time withheld\).*verified \(time withheld\) -> verified at 2"
    assert re.search(said, capsys.readouterr().out, re.DOTALL)


def test_speedups_over_the_best_of_pytorch(capsys):
    bests = {("relu.default", "f32"): Speedup(4, 4, 4)}
    printed = as_json(toy_relu(2), bests=bests)
    assert printed["results"][0]["speedup_over_best"] == printed["summary"]["f32"]["geomean_over_best"] == 0.5
    assert as_json(toy_relu(2))["results"][0]["speedup_over_best"] is None
    print_run(toy_relu(2), bests=bests)
    assert re.search(
        r"over best\n.* 0.500x\n(.|\n)*0.500x over the best of PyTorch on 1 op",
        capsys.readouterr().out.replace(" \n", "\n"),
    )


def test_it_ends_with_what_it_could_not_judge(opboard, tmp_path):
    read_files(starter_files(["relu"], "cuda") | {"rleu/rleu_implementation_v1.py": ""}, "").write_to(tmp_path)
    status, out, _ = opboard("eval", tmp_path, "--tracks", "f32,f16")
    assert (status, out.splitlines()[-1]) == (0, "Not judged: 2 results (needs a GPU), 1 path (see the problems above)")


def test_cases_that_a_crash_kept_from_running_are_not_listed_as_failed(opboard, tmp_path):
    (tmp_path / "relu_kernel.py").write_text("import os\ndef relu_kernel_impl(x):\n    os.abort()\n")
    (row,) = json.loads(opboard("eval", tmp_path, "--tracks", "f32", "--no-timing", "--json")[1])["results"]
    assert (len(row["failures"]), row["not_run"], row["huge"]) == (1, row["total"] - 1, None)


def test_profile_shows_each_shape_and_on_a_gpu_each_launch(
    opboard, monkeypatch, referee_on, device, tmp_path, steady_clock
):
    monkeypatch.setattr("harness.cli.profile.start_referee", lambda *_: nullcontext(referee_on(device)))
    read_files(starter_files(["relu", "erfinv"], "triton" if device == "cuda" else "numpy"), "").write_to(tmp_path)
    assert "--shapes" in opboard("profile", tmp_path, "--ops", "erfinv")[2]
    status, out, _ = opboard("profile", tmp_path, "--ops", "relu", "--tracks", "f32")
    assert status == 0 and all(f"({case.describe()})" in out for case in timed_cases("relu.default", "f32", device))
    launched = re.search(r"% of the roofline(.|\n)*launch: 1 x \w+ \([1-9]\d* registers, 0 B spilled", out)
    assert " us, eager " in out and bool(launched) == (device == "cuda")
