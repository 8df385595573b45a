"""What timing needs: the referee's private inputs, eager's clean runner and arena, and the kernels' arena."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from harness.errors import HarnessError
from harness.referee.machine import Machine
from harness.referee.policy import Policy
from harness.referee.process import START_S, Died, RunnerProcess
from harness.referee.timing import closeness
from harness.referee.timing.arena import ARENAS, half_size
from harness.sandbox.client import ForkServer, tail
from harness.sandbox.limits import Limits
from harness.sandbox.orders import Workspace

MOST_CACHED_BYTES = 3 << 30


class Bench:
    def __init__(self, machine: Machine, server: ForkServer, policy: Policy) -> None:
        self.machine, self.server, self.policy, self.device = machine, server, policy, machine.device
        self.half = half_size(self.device)
        self.private = torch.empty(self.half, dtype=torch.uint8, device=self.device)
        self.eager_arena, self.kernel_arena = (ARENAS[policy.device_type](self.half) for _ in range(2))
        self.space = Workspace(folder=server.new_folder(), limits=Limits())
        self.running: RunnerProcess | None = None

    def warm_up(self) -> None:
        if self.device.type == "cuda":
            closeness.warm_up(self.device)

    @property
    def eager(self) -> RunnerProcess:
        if not (self.running and self.running.pid):
            self.running = RunnerProcess(self.server, self.space, self.eager_arena.access, self.policy.graphs, START_S)
        return self.running

    @contextmanager
    def using_eager(self, op: str) -> Iterator[RunnerProcess]:
        """No backend can reach eager's runner, so its death is a fault of ours."""
        try:
            yield self.eager
        except Died as died:
            raise HarnessError(f"eager's runner {died} on {op}: {tail(self.space.log)}") from None

    def make_room(self) -> None:
        """PyTorch keeps what this process has freed of the GPU, where no runner can get it."""
        if self.device.type != "cuda":
            return
        if torch.cuda.memory_reserved() - torch.cuda.memory_allocated() > MOST_CACHED_BYTES:
            torch.cuda.empty_cache()

    @contextmanager
    def on_core(self, core: int | None) -> Iterator[None]:
        """On a CPU, the referee and eager join the kernel's runner on its core."""
        if core is None:
            yield
            return
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(self.eager.pid or 0, {core})
        os.sched_setaffinity(0, {core})
        try:
            yield
        finally:
            os.sched_setaffinity(0, cores)

    def close(self) -> None:
        if self.running:
            self.running.stop()
        self.eager_arena.close()
        self.kernel_arena.close()
        del self.private
        if self.device.type == "cuda":
            torch.cuda.empty_cache()
