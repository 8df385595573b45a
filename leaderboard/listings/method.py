"""The rules that are data, read from the code that enforces them."""

from pydantic import BaseModel

from harness import scores
from harness.results import PROTOCOL_VERSION, TRACKS
from harness.suite.index import load_suite
from leaderboard.models.result import SECOND_RUN_ABOVE


class Method(BaseModel):
    protocol_version: int
    suite_version: int
    suite_hash: str
    ops: int
    cases: int
    timed_ops: dict[str, int]
    fast_p: list[float]
    second_run_above: float
    allowed: dict[str, list[str]]


def current() -> Method:
    from harness.runner import allowed

    suite = load_suite()
    groups = {
        "allocation": allowed.ALLOCATION,
        "fills": allowed.FILLS,
        "copies": allowed.COPIES,
        "views": allowed.VIEWS,
    }
    return Method(
        protocol_version=PROTOCOL_VERSION,
        suite_version=suite.version,
        suite_hash=suite.hash,
        ops=len(suite.ops),
        cases=sum(sum(op.cases.values()) for op in suite.ops.values()),
        timed_ops={track: len(suite.timed(track)) for track in TRACKS},
        fast_p=list(scores.FAST_P),
        second_run_above=SECOND_RUN_ABOVE,
        allowed={name: sorted(names) for name, names in groups.items()},
    )
