"""Sets a published run against a new one of the same source on the same cases."""

from typing import Literal

from harness import scores
from harness.results import UNJUDGED, Board, OpResult, Record, Run, Track, Verdict

Outcome = Literal["confirmed", "differs", "not comparable"]

# What two machines of one model may differ by, beyond both intervals: clocks, power limits, drivers, and for a CPU
# whoever else is using its caches.
BETWEEN_MACHINES = {"cuda": 1.03, "cpu": 1.25}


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
    if old.verdict != new.verdict or _passes(old) != _passes(new):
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
    # The published interval rests on the very rounds in doubt, so their scatter may not excuse more than ours does.
    slack = BETWEEN_MACHINES[now.device_type] * min(before.high / before.value, (after.high / after.value) ** 2)
    if not after.low / slack <= before.value <= after.high * slack:
        return "differs", f"published {before.value:.3f}x, measured {after.low:.3f}x to {after.high:.3f}x"
    return "confirmed", ""


def _passes(result: OpResult) -> dict[str, bool]:
    return {case.id: case.passed for case in result.cases}
