"""`opboard reproduce`, with the real referee on the CPU."""

import json
from contextlib import nullcontext
from pathlib import Path

import pytest
from typer.testing import CliRunner

from harness.artifact import write_artifact
from harness.backend import read_files
from harness.cli import build_app
from harness.errors import InputError
from harness.referee import new_plan
from tests.toy import toy_result

NUMPY = Path(__file__).parents[3] / "fixtures" / "backends" / "numpy"


@pytest.fixture(scope="module")
def published(referee_on):
    """An honest run of a right `neg`, and of an `abs` that is wrong."""
    files = {str(path.relative_to(NUMPY)): path.read_bytes() for path in (*NUMPY.glob("*.py"), *NUMPY.glob("neg/*.py"))}
    backend = read_files(files | {"abs_kernel.py": "def abs_kernel_impl(self):\n    return self.clone()\n"}, "two")
    run = referee_on("cpu").evaluate(backend, new_plan(backend, tracks=["int"], timing=False))
    assert [result.verdict for result in run.results] == ["wrong", "verified"]
    return run, backend


@pytest.fixture
def reproduce(published, referee_on, monkeypatch, tmp_path):
    warm = referee_on("cpu")
    monkeypatch.setattr("harness.cli.eval.start_referee", lambda *_: nullcontext(warm))

    def reproduce(*options, results=None):
        run, backend = published
        path = tmp_path / "run.zip"
        path.write_bytes(write_artifact(run.model_copy(update={"results": results or run.results}), backend))
        done = CliRunner().invoke(build_app(), ["reproduce", str(path), "--json", *options], catch_exceptions=False)
        return done.exit_code, {row["op"]: row["outcome"] for row in json.loads(done.stdout)["results"]}

    return reproduce


def test_an_honest_run_is_confirmed_case_by_case(reproduce):
    assert reproduce() == (0, {"abs.default": "confirmed", "neg.default": "confirmed"})


def test_an_invented_verdict_is_found_out(published, reproduce):
    wrong = published[0].results[0]
    cases = tuple(case.model_copy(update={"failure": None}) for case in wrong.cases)
    invented = wrong.model_copy(update={"verdict": "verified", "cases": cases})
    assert reproduce(results=(invented,)) == (1, {"abs.default": "differs"})


def test_an_invented_time_is_never_confirmed_though_the_plan_says_that_nothing_was_timed(published, reproduce):
    invented = published[0].results[1].model_copy(update={"timings": toy_result("neg.default", speedup=50).timings})
    assert reproduce(results=(invented,)) == (1, {"neg.default": "differs"})


def test_ops_that_the_artifact_lacks_are_refused(reproduce):
    with pytest.raises(InputError, match="no result for these ops"):
        reproduce("--ops", "relu")
