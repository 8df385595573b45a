import json
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from harness import cli
from harness.referee.checkpoint import Checkpoint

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


def test_json_has_a_row_for_each_op_and_track(opboard, tmp_path):
    status, out, _ = opboard("eval", NUMPY, "--ops", "relu", "--tracks", "f32", "--json", "--out", tmp_path / "run.zip")
    (row,) = json.loads(out)["results"]
    assert (status, row["op"], row["track"], row["verified"]) == (0, "relu.default", "f32", True)
    assert row["passed"] == row["total"] > 50 and row["speedup"] > 0
    assert opboard("verify", tmp_path / "run.zip")[0] == 0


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
