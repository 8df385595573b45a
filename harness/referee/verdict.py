"""The one place where what was observed of a kernel on a track becomes its verdict."""

import traceback
from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from harness.protocol.text import clip
from harness.results import Verdict

Event = Literal[
    "our_fault",
    "language_missing",
    "asked_for_gpu",
    "import_failed",
    "fallback",
    "crash",
    "every_plain_case_raised",
    "wrong_call",
]

# Of the events that were observed, the first in this table gives the verdict. The kernel's failures come first,
# so that nothing which it says or brings about later can turn one into a verdict that counts as no failure.
PRECEDENCE: dict[Event, Verdict] = {
    "fallback": "fallback",
    "crash": "crashed",
    "import_failed": "unloadable",
    "every_plain_case_raised": "not_implemented",  # observed only of a kernel that is named after a whole family
    "wrong_call": "wrong",
    "our_fault": "harness_error",
    "language_missing": "unsupported",
    "asked_for_gpu": "needs_gpu",
}
ON_PURPOSE = "by a check of its own, "  # begins the reason for "not implemented" where the kernel declined the call


class Observation(NamedTuple):
    event: Event
    evidence: str
    out_of_memory: bool = False  # that was the cause, and other runners may have held the memory


class Decision(NamedTuple):
    verdict: Verdict
    reason: str


class CannotGoOn(Exception):
    """Ends a stage early, with what was observed."""

    def __init__(self, event: Event, evidence: str, out_of_memory: bool = False) -> None:
        super().__init__(evidence)
        self.observation = Observation(event, evidence, out_of_memory)


def our_fault(error: Exception) -> Observation:
    return Observation("our_fault", clip("".join(traceback.format_exception(error, limit=-4))))


def verdict(observations: Iterable[Observation]) -> Decision:
    """A kernel is verified if nothing was observed against it. The reason is the earliest evidence for the verdict."""
    gravest = min(observations, key=lambda seen: list(PRECEDENCE).index(seen.event), default=None)
    return Decision(PRECEDENCE[gravest.event], gravest.evidence) if gravest else Decision("verified", "")


def deserves_second_try(observations: Collection[Observation]) -> bool:
    """Whether all that went wrong may have come from judging it beside other ops. A failure of its own is final."""
    against_it = [seen for seen in observations if seen.event != "every_plain_case_raised"]  # which repeats the others
    return bool(against_it) and all(seen.event == "our_fault" or seen.out_of_memory for seen in against_it)
