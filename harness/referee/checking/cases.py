"""Which cases a kernel is checked on, and their values in one run."""

import threading
from collections import deque
from collections.abc import Collection
from concurrent.futures import Executor, Future
from weakref import WeakValueDictionary

import torch

from harness.referee.plan import key
from harness.results import Plan, Track
from harness.suite.answers import Answer
from harness.suite.cases import Case, load_cases, variant_cases
from harness.suite.derived import drawn_cases
from harness.suite.index import load_suite
from harness.suite.values import draw

CALLS = 2  # of each case, with other values at the same addresses


def cases_for(op: str, track: Track, plan: Plan, with_own_kernel: Collection[str]) -> list[Case]:
    """Plain cases first. Last come those of the op's in-place and out= variants that have no kernel of their own."""
    if plan.reference:  # torch.compile takes seconds for each new shape, and its timed calls are all checked
        return [case for case in load_cases(op, track, plan.suite) if case.kind == "plain"][:1]
    drawn = drawn_cases(op, track, key(plan, "drawn shapes", op, track), plan.suite)
    served = [case for case in variant_cases(op, track, plan.suite) if case.op not in with_own_kernel]
    cases = sorted(load_cases(op, track, plan.suite), key=lambda case: case.kind != "plain") + drawn + served
    return [case for case in cases if plan.case in (None, case.id)]


def answers_for(case: Case, op: str, track: Track, plan: Plan, device: torch.device) -> list[Answer]:
    """Each call of a case, with its right outputs. Raises Unsupported where eager refuses the case."""
    keys = [key(plan, "values", op, track, case.id, call) for call in range(CALLS)]
    return [Answer(load_suite(plan.suite).ops[case.op], draw(case, secret, device), plan.suite) for secret in keys]


class SharedAnswers:
    """Kernels for one op that are checked side by side, with one secret, get their answers worked out once.

    An answer is kept only while some check has yet to use it.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.lock = device, threading.Lock()
        self.futures = WeakValueDictionary[object, Future[list[Answer]]]()

    def begin(
        self, pool: Executor, cases: list[Case], op: str, track: Track, plan: Plan
    ) -> deque[Future[list[Answer]]]:
        """Those that no other check has begun are worked out in `pool`."""
        begun = deque[Future[list[Answer]]]()
        with self.lock:
            for case in cases:
                same = op, track, case.id, plan.secret, plan.suite
                begun.append(self.futures.get(same) or pool.submit(answers_for, case, op, track, plan, self.device))
                self.futures[same] = begun[-1]
        return begun
