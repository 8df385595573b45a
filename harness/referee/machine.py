"""The device that a run is on: what it is, how fast it can be, and who else is using it."""

import fcntl
import importlib.metadata
import os
import platform
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch

import harness
from harness.compat import cuda_driver, host, nvml
from harness.errors import HarnessError, InputError
from harness.ops import precision
from harness.ops.tensors import synchronize
from harness.results import PROTOCOL_VERSION, Board, DeviceType, Environment, Track
from harness.sandbox import confine, tools
from harness.suite.index import load_suite
from harness.suite.traces.work import Work

PACKAGES = ("torch", "triton", "numpy", "numba", "ninja", "nvidia-cutlass-dsl")
MATMUL_DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}
# Dense half-precision flops of one SM in one cycle, by compute capability, from NVIDIA's architecture papers.
FLOPS_PER_CYCLE = {(7, 0): 1024, (7, 5): 1024, (8, 0): 2048, (8, 6): 1024, (8, 9): 1024, (9, 0): 4096, (12, 0): 1024}
# A time that beats the datasheet is withheld. So where a card does not state a figure, these err on the fast side.
UNKNOWN_FLOPS_PER_CYCLE, UNKNOWN_SM_HZ = 16384, 4e9
BEYOND_MEASURED = 2  # times the bandwidth of a large copy
# Against half precision. Three half products can make up one f32 product, and 8 bits run at twice the rate.
TRACK_RATE = {"bf16": 1, "f16": 1, "f32": 1 / 3, "int": 2, "fp8": 2}
# No datasheet: more than any one core can do.
CPU_BYTES_PER_S, CPU_FLOPS_PER_S = 300e9, 8e12


class Peak(NamedTuple):
    bytes_per_s: float
    flops_per_s: float

    def time_us(self, work: Work) -> float | None:
        return 1e6 * max(work.bytes / self.bytes_per_s, work.flops / self.flops_per_s) or None


class Machine:
    """A CPU. Everything that is timed shares one core of it."""

    def __init__(self) -> None:
        self.device = torch.device("cpu")
        self.peaks: dict[str, float] = {}

    def model(self) -> str:
        found = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        return found[1].strip() if found else f"{platform.machine()} CPU"

    def details(self) -> dict[str, Any]:
        return {}

    def datasheet(self, track: Track) -> Peak:
        return Peak(CPU_BYTES_PER_S, CPU_FLOPS_PER_S)

    def roofline(self, track: Track) -> Peak | None:
        if "bytes_per_s" not in self.peaks:
            return None
        return Peak(
            self.peaks["bytes_per_s"], self.peaks.get(f"{track}_flops_per_s", self.datasheet(track).flops_per_s)
        )

    def state(self) -> tuple[int | None, tuple[str, ...]]:
        """The SM clock in MHz, and what is holding it down."""
        return None, ()

    @contextmanager
    def held(self, alone: bool) -> Iterator[None]:
        yield

    def environment(self) -> Environment:
        suite, device_type = load_suite(), self.device.type
        board = Board(
            device_type=device_type,  # type: ignore[arg-type]
            device=self.model(),
            suite_version=suite.version,
            suite_hash=suite.hash,
            protocol_version=PROTOCOL_VERSION,
            torch_minor=".".join(torch.__version__.split(".")[:2]),
        )
        packages = {}
        for name in PACKAGES:
            with suppress(importlib.metadata.PackageNotFoundError):
                packages[name] = importlib.metadata.version(name)
        return Environment(
            board=board,
            harness=harness.__version__,
            python=platform.python_version(),
            platform=platform.platform(),
            packages=packages,
            flags={name: str(value) for name, value in precision.FLAGS.items()},
            languages=tools.supported(board.device_type),
            confined=confine.available(),
            peaks=self.peaks,
            **self.details(),
        )


class Gpu(Machine):
    def __init__(self) -> None:
        if not torch.cuda.is_available():
            known = host.may_have_gpu() and nvml.why_no_gpu(nvml.driver(), torch.__version__, torch.version.cuda)
            why = ": {}. To mend it: {}. Or".format(*known) if known else ";"
            raise InputError(f"this machine has no CUDA device that torch can use{why} try --device cpu")
        self.device = torch.device("cuda")
        torch.zeros(1, device=self.device)
        if cuda_driver.shared_through_mps():
            raise HarnessError("this GPU is shared through MPS, where a runner could work while the clock is stopped")
        self.properties = torch.cuda.get_device_properties(0)
        self.card = nvml.Card(str(self.properties.uuid))
        self.other_users = self.card.users() - 1
        with self.held(alone=True):
            self.peaks = self.measure_peaks()

    def model(self) -> str:
        return str(self.properties.name)

    def details(self) -> dict[str, Any]:
        return {"driver": self.card.driver.version, "cuda": torch.version.cuda, "other_gpu_users": self.other_users}

    def datasheet(self, track: Track) -> Peak:
        return Peak(self.half_precision_peak.bytes_per_s, TRACK_RATE[track] * self.half_precision_peak.flops_per_s)

    @cached_property
    def half_precision_peak(self) -> Peak:
        per_cycle = FLOPS_PER_CYCLE.get((self.properties.major, self.properties.minor), UNKNOWN_FLOPS_PER_CYCLE)
        return Peak(
            self.card.top_bytes_per_s() or BEYOND_MEASURED * self.peaks["bytes_per_s"],
            per_cycle * self.properties.multi_processor_count * (self.card.top_sm_hz() or UNKNOWN_SM_HZ),
        )

    def state(self) -> tuple[int | None, tuple[str, ...]]:
        return self.card.state()

    @contextmanager
    def held(self, alone: bool) -> Iterator[None]:
        """One referee times on a card at once, and no other checks on it meanwhile. Runners cannot open this file."""
        path = f"/tmp/opboard-{self.properties.uuid}.lock"  # not TMPDIR, which may differ between two workers
        try:
            lock = os.open(path, os.O_RDONLY | os.O_CLOEXEC)  # O_CREAT is refused on another user's file in /tmp
        except FileNotFoundError:
            lock = os.open(path, os.O_RDONLY | os.O_CREAT | os.O_CLOEXEC, 0o644)
        try:
            mode = fcntl.LOCK_EX if alone else fcntl.LOCK_SH
            try:
                fcntl.flock(lock, mode | fcntl.LOCK_NB)
            except BlockingIOError:
                say_once("Waiting for another opboard process, which is using this GPU.")
                fcntl.flock(lock, mode)
            yield
        finally:
            os.close(lock)

    def measure_peaks(self) -> dict[str, float]:
        source, target = torch.randint(1 << 62, (2, 1 << 26), device=self.device)
        peaks = {"bytes_per_s": 2 * source.nbytes / fastest_s(lambda: target.copy_(source), self.device, 10)}
        for track, dtype in MATMUL_DTYPES.items():
            matrix = torch.randn(4096, 4096, device=self.device, dtype=dtype)
            took = fastest_s(matrix.mm, self.device, 3 if track == "f32" else 20, matrix)
            peaks[f"{track}_flops_per_s"] = 2 * 4096**3 / took
        return peaks


@cache
def say_once(words: str) -> None:
    print(words, file=sys.stderr)


def fastest_s(function: Callable[..., Any], device: torch.device, repeats: int, *arguments: Any) -> float:
    """The time of one call, from the best of three batches."""
    times = []
    for _ in range(3):
        synchronize(device)
        start = time.perf_counter()
        for _ in range(repeats):
            function(*arguments)
        synchronize(device)
        times.append((time.perf_counter() - start) / repeats)
    return min(times)


def machine_for(device_type: DeviceType) -> Machine:
    return Gpu() if device_type == "cuda" else Machine()
