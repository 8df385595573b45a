"""Whether a shape's times can be believed. These rules read only the recorded rounds, and need no device."""

import statistics

from harness import scores
from harness.referee.policy import Policy
from harness.results import Timing

LEAST_OF_FLOOR = 0.8
WIDEST_ERROR = 0.2  # of a log speedup: its interval would reach a factor of 1.5 each way
EAGER_SLOWED = "eager was slower than before the backend was loaded: something else was using the device"


def needs_another_round(timing: Timing, policy: Policy, ranks: bool = True) -> bool:
    played, error = len(timing.kernel_rounds_us), scores.log_error(timing, policy.device_type)
    if error > WIDEST_ERROR or impossibility(timing, policy):
        return played < policy.most_rounds_if_useless
    # Call time has the host's jitter in every round, and more of them would not settle it.
    return ranks and played < policy.most_rounds and error >= policy.tight_error


def impossibility(timing: Timing, policy: Policy) -> str | None:
    """Either side can seem too fast when the idle rounds, which are subtracted, were all disturbed."""
    eager_us, kernel_us = scores.times(timing, policy.device_type)
    if timing.floor_us and kernel_us < LEAST_OF_FLOOR * timing.floor_us:
        return f"{kernel_us:.3g} us a call is under this device's physical floor of {timing.floor_us:.3g} us"
    return "the calls seemed to take no time at all" if min(eager_us, kernel_us) <= scores.SHORTEST_US else None


def disturbance(timing: Timing, policy: Policy) -> str | None:
    """What got in the way, such that measuring again may help."""
    limit = policy.disturbed_share * (timing.eager_before_us - timing.idle_before_us)
    pairs = (timing.eager_rounds_us, timing.eager_before_us), (timing.idle_rounds_us, timing.idle_before_us)
    if any(scores.typical(rounds, policy.device_type) - before > limit for rounds, before in pairs):
        return EAGER_SLOWED
    if policy.graphs and any(statistics.median(rounds) - scores.typical(rounds) > limit for rounds, _ in pairs):
        return "eager's own rounds were unsteady: something else was using the device"
    if held_down := [reason for reason in timing.throttled if reason != "power cap"]:
        return f"the GPU was throttled ({', '.join(held_down)})"
    return None


def has_too_few_calls(timing: Timing, policy: Policy) -> bool:
    """A kernel may make fewer calls than eager only if its round is the longer all the same."""
    eager_us, kernel_us = scores.times(timing, policy.device_type)
    shortened = timing.kernel_calls < timing.eager_calls
    return shortened and kernel_us * timing.kernel_calls < eager_us * timing.eager_calls


def why_withheld(timing: Timing, policy: Policy, ranks: bool = True) -> str | None:
    if impossible := impossibility(timing, policy):
        return impossible
    if has_too_few_calls(timing, policy):
        return "the runner made fewer calls than its speed explains"
    if ranks and policy.withholds_disturbed and (disturbed := disturbance(timing, policy)):
        return disturbed
    if scores.log_error(timing, policy.device_type) > WIDEST_ERROR:
        return "the rounds were too scattered to give a time: something else was using the device"
    return None
