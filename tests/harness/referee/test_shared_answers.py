from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from harness.referee.checking.cases import SharedAnswers
from harness.results import Plan
from harness.suite.cases import load_cases

RELU = "relu.default"


def begin(answers, op=RELU, track="f32", secret="a"):
    plan = Plan(secret=secret * 64, ops=(op,), tracks=(track,))
    with ThreadPoolExecutor(1) as pool:
        return answers.begin(pool, load_cases(op, track)[:3], op, track, plan)


def test_checks_of_one_op_share_answers_for_as_long_as_one_needs_them():
    answers = SharedAnswers(torch.device("cpu"))
    first, second = begin(answers), begin(answers)
    assert first == second and len(set(first)) == 3
    first.clear()
    second.popleft()
    assert set(answers.futures.values()) == set(second)


@pytest.mark.parametrize("other", [{"op": "abs.default"}, {"track": "f16"}, {"secret": "b"}])
def test_another_op_track_or_secret_has_answers_of_its_own(other):
    answers = SharedAnswers(torch.device("cpu"))
    assert not set(begin(answers)) & set(begin(answers, **other))
