"""Results of single ops, and the timings behind them."""

from typing import Annotated

from pydantic import BaseModel, computed_field

from harness import scores
from harness.results import DeviceType, OpResult, Timing
from leaderboard.listings.base import From
from leaderboard.models import Result


class ResultRow(BaseModel):
    rank: int | None
    op: str
    track: str
    backend: Annotated[str, From("run__backend__name")]
    owner: Annotated[str, From("run__owner__username")]
    run: int
    verdict: str
    reason: str
    passed: int
    total: int
    kinds: dict[str, tuple[int, int]]
    speedup: float | None
    low: float | None
    high: float | None
    held: bool
    call_speedup: float | None
    roofline: float | None
    language: Annotated[str, From("kernel__language")]
    lines: Annotated[int, From("kernel__lines")]
    path: Annotated[str, From("kernel__path")]
    helpers: Annotated[list[str], From("kernel__helpers")]
    licence: Annotated[str, From("run__backend__licence")]
    identical_to_run: Annotated[int | None, From("kernel__copy_of")]
    shipped: Annotated[bool, From("run__shipped")]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verified(self) -> bool:
        return self.verdict == "verified"

    @property
    def failing_kinds(self) -> list[str]:
        return [kind for kind, (passed, total) in self.kinds.items() if passed < total]


class TimingRow(BaseModel):
    """One shape. The kernel's time and the speedup are None where the time was withheld."""

    run: int
    backend: str
    measure: str
    shape: str
    arguments: str
    models: list[str]
    eager_us: float
    kernel_us: float | None
    speedup: float | None
    roofline: float | None
    withheld: str | None
    raw: Timing


def timing_rows(record: OpResult, device: DeviceType, run: int, backend: str) -> list[TimingRow]:
    def row(measure: str, timing: Timing) -> TimingRow:
        times, counts = scores.times(timing, device), not timing.withheld
        return TimingRow(
            run=run,
            backend=backend,
            measure=measure,
            shape=timing.shape,
            arguments=timing.arguments,
            models=list(timing.models),
            eager_us=times.eager_us,
            kernel_us=times.kernel_us if counts else None,
            speedup=times.speedup if counts else None,
            roofline=scores.roofline_share(timing, device) if counts else None,
            withheld=timing.withheld,
            raw=timing,
        )

    groups = {"device": record.timings, "call": record.call_timings, "unranked": record.unranked_timings}
    return [row(measure, timing) for measure, timings in groups.items() for timing in timings]


def measured_rows(result: Result, device: DeviceType, backend: str) -> list[TimingRow]:
    """Of both its runs, where it had two."""
    return [row for one in result.measurements for row in timing_rows(one.record, device, one.run_id, backend)]


class FailureRow(BaseModel):
    op: str
    track: str
    case: str
    kind: str
    reason: str
    arguments: str
    traceback: str
    command: str


def failure_rows(record: OpResult) -> list[FailureRow]:
    return [
        FailureRow(op=record.op, track=record.track, case=case.id, kind=case.kind, **case.failure.model_dump())
        for case in record.cases
        if case.failure
    ]
