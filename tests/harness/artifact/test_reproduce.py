"""`opboard reproduce`, with the real referee on the CPU."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness.artifact import read_artifact, verify_artifact, write_artifact
from harness.artifact.replan import plan_again
from harness.backend import read_files
from harness.cli import build_app
from harness.errors import HarnessError, InputError
from harness.referee import new_plan
from harness.suite.index import load_suite
from tests.toy import toy_result

ROOT = Path(__file__).parents[3]
NUMPY = ROOT / "fixtures" / "backends" / "numpy"


@pytest.fixture(scope="module")
def published(referee_on):
    """An honest run of a right `neg`, and of an `abs` that is wrong."""
    files = {str(path.relative_to(NUMPY)): path.read_bytes() for path in (*NUMPY.glob("*.py"), *NUMPY.glob("neg/*.py"))}
    backend = read_files(files | {"abs_kernel.py": "def abs_kernel_impl(self):\n    return self.clone()\n"}, "two")
    run = referee_on("cpu").evaluate(backend, new_plan(backend, tracks=["int"], timing=False))
    assert [result.verdict for result in run.results] == ["wrong", "verified"]
    return run, backend


@pytest.fixture
def opboard(referee_on, monkeypatch):
    warm = referee_on("cpu")
    monkeypatch.setattr("harness.cli.eval.start_referee", lambda *_: nullcontext(warm))
    return lambda *words: CliRunner().invoke(build_app(), list(map(str, words)), catch_exceptions=False)


@pytest.fixture
def reproduce(published, opboard, tmp_path):
    def reproduce(*options, suite=None, **changes):
        run, backend = published
        path = tmp_path / "run.zip"
        path.write_bytes(write_artifact(run.model_copy(update=changes), backend, suite=suite))
        done = opboard("reproduce", path, "--json", *options)
        return done.exit_code, {row["op"]: row["outcome"] for row in json.loads(done.stdout)["results"]}

    return reproduce


def test_an_honest_run_is_confirmed_case_by_case(reproduce):
    assert reproduce("--strict") == (0, {"abs.default": "confirmed", "neg.default": "confirmed"})


def test_an_invented_verdict_is_found_out(published, reproduce):
    wrong = published[0].results[0]
    cases = tuple(case.model_copy(update={"failure": None}) for case in wrong.cases)
    invented = wrong.model_copy(update={"verdict": "verified", "cases": cases})
    assert reproduce(results=(invented,)) == (1, {"abs.default": "differs"})


def test_an_invented_time_is_never_confirmed_though_the_plan_says_that_nothing_was_timed(published, reproduce):
    invented = published[0].results[1].model_copy(update={"timings": toy_result("neg.default", speedup=50).timings})
    assert reproduce(results=(invented,)) == (1, {"neg.default": "differs"})


def test_ops_that_the_artifact_lacks_are_refused(reproduce):
    with pytest.raises(InputError, match=r"no result for these ops.*: relu$"):
        reproduce("--ops", "neg,relu")


def test_an_op_that_no_installed_suite_has_gets_a_row_and_fails_strict(published, reproduce):
    run, installed = published[0], load_suite()
    gone = installed.ops["neg.default"].model_copy(update={"name": "gone.default", "functional": "gone.default"})
    board = run.environment.board.model_copy(update={"suite_hash": "another"})
    elsewhere = {
        "suite": installed.model_copy(update={"hash": "another", "ops": installed.ops | {gone.name: gone}}),
        "environment": run.environment.model_copy(update={"board": board}),
        "results": (run.results[1], run.results[1].model_copy(update={"op": gone.name})),
    }
    outcomes = {"neg.default": "confirmed", "gone.default": "not comparable"}
    assert (reproduce(**elsewhere), reproduce("--strict", **elsewhere)) == ((0, outcomes), (1, outcomes))


def test_source_that_cannot_be_confined_runs_only_on_request(reproduce, monkeypatch):
    monkeypatch.setattr("harness.sandbox.confine.available", lambda: False)
    monkeypatch.setattr("harness.sandbox.confine.landlock_abi", lambda: -1)
    with pytest.raises(HarnessError, match=r"Linux 5\.13.*--allow-unconfined"):
        reproduce()
    assert reproduce("--allow-unconfined", "--ops", "neg") == (0, {"neg.default": "confirmed"})


def test_an_artifact_of_suite_1_is_run_on_its_own_cases_and_shapes(opboard, tmp_path):
    kept, new = ROOT / "tests/formats/1/artifact.zip", tmp_path / "new.zip"
    printed = opboard("reproduce", kept, "--ops", "neg", "--out", new).stdout
    then, now = (read_artifact(path).run for path in (kept, new))
    [before], [after] = ([result for result in run.results if result.op == "neg.default"] for run in (then, now))
    assert (after.verdict, after.cases) == ("verified", before.cases)
    assert [timing.shape for timing in after.timings] == [timing.shape for timing in before.timings]
    assert now.environment.board.suite_hash == load_suite(1).hash
    assert verify_artifact(new).problems == []
    assert "\nConfirmed 1 of 1 verdicts, " in printed
    assert printed.splitlines()[-1].startswith("  pip install torch==")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["triton-tuned.zip", "triton-tuned-suite2.zip"])
def test_a_shipped_result_is_confirmed_on_its_own_kind_of_card(opboard, referee_on, monkeypatch, name):
    monkeypatch.setattr("harness.cli.eval.start_referee", lambda *_: nullcontext(referee_on("cuda")))
    shipped = ROOT / "fixtures/artifacts" / name
    done = opboard("reproduce", shipped, "--ops", "relu.default,_softmax.default", "--tracks", "bf16", "--json")
    report = json.loads(done.stdout)
    wanted = {"verdict", "time"} if report["published_on"] == report["measured_on"] else {"verdict"}
    assert [wanted <= set(row["confirmed"]) for row in report["results"]] == [True, True], report


def test_an_op_that_was_judged_again_gets_its_own_secret(published):
    run, backend = published
    results = run.results[0], run.results[1].model_copy(update={"secret": "ab" * 32})
    plan, _ = plan_again(read_artifact(write_artifact(run.model_copy(update={"results": results}), backend)), [], [])
    assert (plan.secret, plan.op_secrets) == (run.plan.secret, {"neg.default": {"int": "ab" * 32}})
