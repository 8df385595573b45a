"""What is said of a run as a whole, on a terminal and in JSON alike."""

import re
import statistics
from collections import Counter
from typing import NamedTuple

from harness import scores
from harness.artifact.references import Speedups
from harness.cli import FAILED, OUR_FAULT
from harness.referee.verdict import ON_PURPOSE
from harness.results import FAILING, UNJUDGED, DeviceType, OpResult, Run, Track
from harness.suite.index import load_suite

CASES_LEFT_OUT = re.compile(r"Cases .* need a GPU: (\d+) left out\.")  # a note of the referee's


class Missed(NamedTuple):
    number: int
    unit: str  # a result is one op on one track
    cause: str


def exit_status(run: Run) -> int:
    verdicts = {result.verdict for result in run.results}
    if "harness_error" in verdicts:
        return OUR_FAULT
    return FAILED if verdicts & set(FAILING) or broken_families(run) else 0


def broken_families(run: Run) -> list[OpResult]:
    """A family's kernel need not implement each overload, but one that raises on all of them by accident has a bug.

    Gives one result for each such file.
    """
    working = {result.kernel for result in run.results if result.verdict not in UNJUDGED}
    raising = [it for it in run.results if it.verdict == "not_implemented" and not it.reason.startswith(ON_PURPOSE)]
    suspects = {it.kernel: it for it in reversed(raising) if it.kernel not in working}
    return [result for result in suspects.values() if not untried_overloads(result.op, run)]


def untried_overloads(name: str, run: Run) -> list[str]:
    ops = load_suite(run.plan.suite).ops
    alike = (op for op in ops.values() if (op.family, op.variant) == (ops[name].family, ops[name].variant))
    return [op.name for op in alike if op.name not in run.plan.ops and op.cases.keys() & run.plan.tracks]


def summaries(run: Run, op_set: str | None = None) -> dict[Track, scores.Summary]:
    """Over the suite or a named set. A score means nothing unless the suite's own cases and shapes were used."""
    if run.plan.case or run.plan.shapes is not None:
        return {}
    suite = load_suite().only(op_set) if op_set else load_suite()
    return scores.summarise_run(
        run.model_copy(update={"results": [r for r in run.results if r.op in suite.ops]}), suite
    )


def not_judged(run: Run) -> list[Missed]:
    """What the run says nothing about."""
    ops, plan = load_suite().ops, run.plan
    verdicts = Counter(result.verdict for result in run.results if result.verdict in UNJUDGED)
    planned = sum(track in ops[op].cases for op in plan.ops if op in ops for track in plan.tracks)
    notes = [CASES_LEFT_OUT.fullmatch(note) for result in run.results for note in result.notes]
    withheld = sum(is_withheld(result, run.environment.board.device_type) for result in run.results)
    ran = {result.kernel for result in run.results}
    found = [
        *(Missed(times, "result", spelt(verdict)) for verdict, times in verdicts.items()),
        Missed(0 if plan.case else planned - len(run.results), "result", "eager cannot run it here"),
        Missed(sum(int(note[1]) for note in notes if note), "case", "needs a GPU"),
        Missed(withheld, "speedup", "time withheld"),
        Missed(sum(one.partition(": ")[0] not in ran for one in run.problems), "path", "see the problems above"),
    ]
    return [missed for missed in found if missed.number > 0]


def spelt(verdict: str) -> str:
    return verdict.replace("_", " ").replace("needs gpu", "needs a GPU")


def is_withheld(result: OpResult, device: DeviceType) -> bool:
    return result.verified and bool(result.timings) and not scores.speedup(result, device)


def over_best(run: Run, bests: Speedups | None) -> Speedups:
    """Speedups over the faster of eager and torch.compile, which was measured on the suite's shapes alone."""
    if not bests or run.plan.shapes is not None:
        return {}
    device = run.environment.board.device_type
    return {
        (result.op, result.track): scores.over_best(speedup, best)
        for result in run.results
        if (best := bests.get((result.op, result.track))) and (speedup := scores.speedup(result, device))
    }


def geomean_over_best(over: Speedups, track: Track, op_set: str | None = None) -> tuple[float | None, int]:
    """Also gives the number of ops in it, since a reference may lack some."""
    members = load_suite().only(op_set).ops if op_set else load_suite().ops
    values = [speedup.value for (op, on_track), speedup in over.items() if on_track == track and op in members]
    return statistics.geometric_mean(values) if values else None, len(values)
