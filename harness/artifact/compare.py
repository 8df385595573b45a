"""Sets a published run against a new one of the same source on the same cases."""

import math
from typing import Literal, NamedTuple

from harness import scores
from harness.results import UNJUDGED, Board, OpResult, Record, Run, Track, Verdict

Outcome = Literal["confirmed", "differs", "not comparable"]


class Allowance(NamedTuple):
    """Factors by which an honest figure may differ between two machines of one model."""

    speedup: float  # beyond both intervals: clocks, power limits and drivers
    widest: float  # with the intervals. A measurement that would excuse more than this confirms nothing.
    shape: float  # the time of one shape, which a speedup can hide


ON_THE_DEVICE = Allowance(speedup=1.03, widest=1.2, shape=1.5)
# On a CPU, or without a CUDA graph, a time also depends on the host and on whoever else is using it.
ON_THE_HOST = Allowance(speedup=1.25, widest=1.9, shape=math.inf)


class Comparison(Record):
    op: str
    track: Track
    outcome: Outcome
    why: str = ""
    published_verdict: Verdict
    measured_verdict: Verdict | None
    published_speedup: float | None
    measured_speedup: float | None


def compare_runs(published: Run, measured: Run) -> list[Comparison]:
    """A row for each published result that the new run's plan covers."""
    then, now = published.environment.board, measured.environment.board
    found = {(result.op, result.track): result for result in measured.results}
    rows = []
    for old in published.results:
        if old.op not in measured.plan.ops or old.track not in measured.plan.tracks:
            continue
        new = found.get((old.op, old.track))
        outcome, why = _compare(old, new, then, now) if new else ("not comparable", "it was not judged here")
        rows.append(
            Comparison(
                op=old.op,
                track=old.track,
                outcome=outcome,
                why=why,
                published_verdict=old.verdict,
                measured_verdict=new.verdict if new else None,
                published_speedup=scores.entry(old, then.device_type).speedup,
                measured_speedup=scores.entry(new, now.device_type).speedup if new else None,
            )
        )
    return rows


def board_difference(then: Board, now: Board) -> str:
    for label, old, new in (
        ("the device is", then.device, now.device),
        ("the suite is", then.suite_hash[:12], now.suite_hash[:12]),
        ("the protocol is", then.protocol_version, now.protocol_version),
        ("torch is", then.torch_minor, now.torch_minor),
    ):
        if old != new:
            return f"{label} {new} here, and was {old}"
    return ""


def _compare(old: OpResult, new: OpResult, then: Board, now: Board) -> tuple[Outcome, str]:
    unlike = board_difference(then, now)
    if old.verdict == new.verdict == "not_implemented":
        return "confirmed", ""
    # A kernel that says "not implemented" here contradicts a published verdict. The other three say nothing.
    for where, result in (("here", new), ("when it was published", old)):
        if result.verdict in UNJUDGED and result.verdict != "not_implemented":
            return "not comparable", f"not judged {where}: {result.reason or result.verdict}"
    if old.verdict != new.verdict or not _same_passes(old, new, now):
        why = f"was {old.verdict} ({old.passed}/{old.total} cases), is {new.verdict} ({new.passed}/{new.total})"
        return ("not comparable", f"{why}, but {unlike}") if unlike else ("differs", why)
    before, after = scores.speedup(old, then.device_type), scores.speedup(new, now.device_type)
    if not before:
        return "confirmed", ""
    if unlike:
        return "not comparable", f"the same verdict, but times do not compare: {unlike}"
    if not after:
        withheld = next((timing.withheld for timing in new.timings if timing.withheld), "it was not timed")
        return "not comparable", f"the same verdict, but no time here: {withheld}"
    if [timing.shape for timing in old.timings] != [timing.shape for timing in new.timings]:
        return "differs", "it was timed on other shapes"
    allowed = ON_THE_DEVICE if all(timing.graph for timing in new.timings) else ON_THE_HOST
    # The published interval rests on the very rounds in doubt, so their scatter may not excuse more than ours does.
    slack = allowed.speedup * min(before.high / before.value, (after.high / after.value) ** 2)
    figures = f"published {before.value:.3f}x, measured {after.low:.3f}x to {after.high:.3f}x"
    if not after.low / slack <= before.value <= after.high * slack:
        return "differs", figures
    if after.high * slack / after.value > allowed.widest:
        return "not comparable", f"the same verdict, but the times are too scattered to tell: {figures}"
    for stated, found in zip(old.timings, new.timings, strict=True):
        was, took = (scores.times(timing, now.device_type).kernel_us for timing in (stated, found))
        if max(was / took, took / was) > allowed.shape:
            return "differs", f"published {was:.1f} us for ({found.arguments}), measured {took:.1f} us"
    return "confirmed", ""


def _same_passes(old: OpResult, new: OpResult, board: Board) -> bool:
    before, after = ({(case.id, case.kind, case.passed) for case in result.cases} for result in (old, new))
    # Which large cases the interpreter is too slow for, and leaves out, depends on the machine.
    interpreted = (board.device_type, new.language) == ("cpu", "triton")
    return all(interpreted and kind == "large" and passed for _, kind, passed in before ^ after)
