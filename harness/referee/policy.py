"""The numbers that judging goes by, for a CPU and for a GPU. docs/method.md explains them."""

from dataclasses import dataclass

from harness.results import DeviceType


@dataclass(frozen=True)
class Policy:
    device_type: DeviceType

    most_in_group: int
    """How many ops have runners alive at one time."""
    checks_per_core: int
    """How many ops are checked side by side, for each core."""
    shares_a_core: bool
    """Whether referee, eager and kernel take turns on one core, so that none can work while another is timed."""
    graphs: bool
    """Whether timed calls are captured in a CUDA graph."""
    interprets_triton: bool
    """Whether Triton kernels run in Triton's interpreter, which gives verdicts but no times."""

    round_s: float
    """How long eager's calls in one round should take."""
    sizing_calls: int
    """How many of eager's calls are timed together to estimate that."""
    baseline_rounds: int
    """Eager's rounds before any backend is loaded."""
    least_rounds: int
    most_rounds: int
    most_rounds_if_useless: int
    """How far rounds go on while their time is impossible, or too scattered to say anything."""
    tight_error: float
    """The standard error of a log speedup at which rounds stop."""

    disturbed_share: float
    """By how much of its calls' time eager may drift or scatter before a shape is measured again."""
    measurements: int
    """How often a disturbed shape is measured in all."""
    withholds_disturbed: bool
    """Whether the time of a shape that stays disturbed is withheld."""


GPU = Policy(
    device_type="cuda",
    most_in_group=40,
    checks_per_core=2,  # half of them wait for the GPU
    shares_a_core=False,
    graphs=True,
    interprets_triton=False,
    round_s=0.002,  # which makes the data many times the L2 cache
    sizing_calls=4,
    baseline_rounds=2,
    least_rounds=3,
    most_rounds=8,
    most_rounds_if_useless=8,
    tight_error=0.003,
    disturbed_share=0.03,
    measurements=3,
    withholds_disturbed=True,
)
CPU = Policy(
    device_type="cpu",
    most_in_group=4,
    checks_per_core=1,
    shares_a_core=True,
    graphs=False,
    interprets_triton=True,
    round_s=0.001,
    sizing_calls=1,
    baseline_rounds=5,
    least_rounds=6,
    most_rounds=12,
    most_rounds_if_useless=40,  # the fastest round counts, and an undisturbed one will come
    tight_error=0.02,
    disturbed_share=0.25,
    measurements=2,
    withholds_disturbed=False,  # a CPU is always shared, and the interval shows the noise
)
POLICIES = {policy.device_type: policy for policy in (CPU, GPU)}
