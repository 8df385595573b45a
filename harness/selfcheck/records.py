"""What a self-check is asked to do, and what it finds."""

from typing import NamedTuple

from harness.results import DeviceType, Record, Track


class Settings(Record):
    device: DeviceType
    tracks: tuple[Track, ...]
    seeds: int


class Job(NamedTuple):
    op: str
    timed: bool  # its timed shapes, not its cases


class Fault(Record):
    track: Track | None = None
    case: str = ""
    arguments: str = ""
    reason: str


class Outcome(Record):
    job: Job
    calls: int = 0  # that honest implementations were judged on
    unsupported: dict[Track, int] = {}  # noqa: RUF012  cases that eager refuses on this device
    faults: tuple[Fault, ...] = ()
    seconds: float = 0
