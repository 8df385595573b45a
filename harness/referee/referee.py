"""Judges backends. Ops go in groups: baselines while no backend code is alive, checks side by side, timing alone."""

import itertools
import math
import os
import random
import time
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple, Self

import torch

from harness.backend import Backend
from harness.backend.reference import is_reference
from harness.compat import host
from harness.errors import InputError
from harness.ops import precision
from harness.referee.checking.cases import SharedAnswers
from harness.referee.kernel_runner import KernelRunner, KernelSpec
from harness.referee.machine import machine_for
from harness.referee.plan import second_try
from harness.referee.policy import POLICIES
from harness.referee.timing.baseline import Baselines
from harness.referee.timing.bench import Bench
from harness.referee.trial import Trial, may_be_timed
from harness.results import DeviceType, Environment, OpResult, Plan, Run, Track
from harness.sandbox.client import ForkServer
from harness.sandbox.folders import remove_folder
from harness.sandbox.limits import Limits
from harness.sandbox.orders import Workspace
from harness.suite.index import load_suite

RUNNER_MB = 1500  # of the host's memory, for a runner and its compiler
CONTEXT_BYTES = 1 << 30  # what a waiting runner holds of the GPU
LONE_TURNS = 8  # how many times as large a group is, if its kernels are only checked


class Unpacked(NamedTuple):
    """A backend that is being judged, as its runners find it."""

    backend: Backend
    plan: Plan
    limits: Limits
    source: Path


Task = tuple[Unpacked, str]  # one op
Finished = tuple[Unpacked, list[OpResult]]


def tasks_of(unpacked: Unpacked, ops: Sequence[str]) -> list[Task]:
    """The longest source first, which is likely to compile for longest. A group waits for its slowest op."""
    backend = unpacked.backend
    return [(unpacked, op) for op in sorted(ops, key=lambda op: -len(backend.source_of(backend.kernels[op])))]


class Referee:
    """Use it in a `with`. It stays warm, so a second backend costs no start-up."""

    def __init__(self, device: DeviceType, limits: Limits | None = None, server: ForkServer | None = None) -> None:
        self.policy, self.limits = POLICIES[device], limits or Limits()
        self.bench: Bench | None = None  # made when first needed
        # By backend. A worker gets a run a few ops at a time, so this outlasts a call of `judge`.
        self.hanging_helpers: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self.spent_s: defaultdict[str, float] = defaultdict(float)  # by phase
        with ExitStack() as stack:
            self.server = server or ForkServer(device)
            stack.callback(self.server.close)
            with precision.pinned():
                self.machine = machine_for(device)
            self.environment: Environment = self.machine.environment()
            stack.pop_all()
        cores = sorted(os.sched_getaffinity(0))
        self.most_alive = max(min(self.policy.most_in_group, host.memory_mb() // RUNNER_MB), 1)
        self.side_by_side = min(host.cores() * self.policy.checks_per_core, self.most_alive)
        self.cores = itertools.cycle(random.sample(cores, len(cores)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self.bench:
                self.bench.close()
        finally:
            self.bench = None
            self.server.close()

    def evaluate(self, backend: Backend, plan: Plan) -> Run:
        return self.evaluate_together([(backend, plan)])[0]

    def evaluate_together(self, work: Sequence[tuple[Backend, Plan]], limits: Limits | None = None) -> list[Run]:
        """Several small backends side by side. They share an arena and a device, so they should have one author."""
        started, clock = datetime.now(UTC), time.monotonic()
        with ExitStack() as stack:
            backends = [stack.enter_context(self.unpacked(backend, plan, limits)) for backend, plan in work]
            results: dict[Path, list[OpResult]] = {it.source: [] for it in backends}
            for unpacked, found in self.judge_tasks([task for it in backends for task in tasks_of(it, it.plan.ops)]):
                results[unpacked.source] += found
        seconds = time.monotonic() - clock
        return [self.conclude(it.backend, it.plan, results[it.source], started, seconds) for it in backends]

    def conclude(self, backend: Backend, plan: Plan, results: list[OpResult], started: datetime, seconds: float) -> Run:
        suite = load_suite(plan.suite)
        board = self.environment.board.model_copy(update={"suite_version": suite.version, "suite_hash": suite.hash})
        return Run(
            backend_name=backend.name,
            backend_hash=backend.hash,
            plan=plan,
            environment=self.environment.model_copy(update={"board": board}),
            started=started,
            seconds=seconds,
            results=tuple(sorted(results, key=lambda result: plan.ops.index(result.op))),
            problems=tuple(map(str, backend.problems)),
        )

    def judge(self, backend: Backend, plan: Plan, ops: Sequence[str] | None = None) -> Iterator[list[OpResult]]:
        """The results of each op as it is finished, in no fixed order."""
        chosen = plan.ops if ops is None else ops
        with self.unpacked(backend, plan) as it, closing(self.judge_tasks(tasks_of(it, chosen))) as finished:
            yield from (results for _, results in finished)

    @contextmanager
    def unpacked(self, backend: Backend, plan: Plan, limits: Limits | None = None) -> Iterator[Unpacked]:
        if plan.reference and not is_reference(backend):
            raise InputError(f"{backend.name} claims to be the torch.compile reference, but its source is another")
        source = self.server.new_folder()
        try:
            backend.write_to(source)
            yield Unpacked(backend, plan, limits or self.limits, source)
        finally:
            remove_folder(source)
            if not self.hanging_helpers[backend.hash]:
                del self.hanging_helpers[backend.hash]
            if self.bench:
                self.bench.kernel_arena.wipe()

    def judge_tasks(self, waiting: list[Task]) -> Generator[Finished, None, None]:
        with precision.pinned():
            while waiting:
                with self.machine.held(alone=any(unpacked.plan.timing for unpacked, _ in waiting)):
                    size = self.group_size(waiting)
                    group, waiting = waiting[:size], waiting[size:]
                    yield from self.judge_group_with_second_tries(group)

    def judge_group_with_second_tries(self, group: list[Task]) -> Iterator[Finished]:
        """A track that ran out of memory, met a fault of ours or lost its time in company is judged again alone."""
        put_off = []
        with closing(self.judge_group(group)) as finished:
            for unpacked, trial in finished:
                if len(group) > 1 and (tracks := trial.tracks_to_try_again()):
                    put_off.append((unpacked, trial.op.name, tracks, trial.results()))
                else:
                    yield unpacked, trial.results()
        for unpacked, op, tracks, first in put_off:
            again = unpacked._replace(plan=second_try(unpacked.plan, op, tracks))
            second = {it.track: it for _, trial in self.judge_group([(again, op)]) for it in trial.results()}
            yield unpacked, [second.get(result.track, result) for result in first]

    def room_for_runners(self) -> int:
        if self.policy.device_type != "cuda":
            return self.most_alive
        torch.cuda.empty_cache()
        spare = torch.cuda.mem_get_info()[0] * (1 if self.bench else 0.45)
        return max(min(self.most_alive, 2 * self.side_by_side, int(spare * 0.7) // CONTEXT_BYTES), 1)

    def group_size(self, waiting: list[Task]) -> int:
        most = self.room_for_runners()
        # Such a runner ends with its checks and shares no cache, so the next can start without waiting for the rest.
        if all(len(plan.ops) == 1 and not (plan.timing or plan.huge) for (_, plan, _, _), _ in waiting):
            most *= LONE_TURNS
        groups = math.ceil(len(waiting) / most)
        return math.ceil(len(waiting) / groups)  # of one size, so that the last is not nearly empty

    def judge_group(self, tasks: list[Task]) -> Generator[tuple[Unpacked, Trial], None, None]:
        """Each trial as it is finished. Its log lasts until the next is asked for."""
        pool = ThreadPoolExecutor(min(self.side_by_side, self.room_for_runners()))
        # Triton's, for each backend. One that outlasted the group would take a large backend past the limit on files.
        caches = defaultdict[Path, Path](self.server.new_folder)
        trials = {self.new_trial(unpacked, op, caches[unpacked.source]): unpacked for unpacked, op in tasks}
        baselines: dict[object, Baselines] = {}
        try:
            for trial in trials:
                if trial.runner.arena:
                    with self.phase("baselines"):
                        trial.take_baselines(self.ready_bench(), baselines)
            waiting, answers = [], SharedAnswers(self.machine.device)
            with self.phase("checks"):
                checks = [pool.submit(trial.check, answers) for trial in trials]
                if self.bench:  # while the runners start
                    self.bench.warm_up()
                for checked in as_completed(checks):
                    if (trial := checked.result()).needs_device_alone():
                        waiting.append(trial)
                    else:
                        yield trials[trial], trial
            for trial in self.take_turns_on_device(waiting, several_backends=len(caches) > 1):
                yield trials[trial], trial
        finally:
            for trial in trials:  # a GPU context is slow to end, so they all end together
                trial.runner.abandon()
            pool.shutdown(cancel_futures=True)
            for trial in trials:
                trial.runner.stop()
                remove_folder(trial.runner.space.folder)
            for cache in caches.values():
                remove_folder(cache)

    def take_turns_on_device(self, waiting: list[Trial], several_backends: bool) -> Iterator[Trial]:
        """Times each and tries it on huge tensors. Those that lack memory for that try again when the rest are gone."""

        def try_huge(trial: Trial, tracks: list[Track]) -> None:
            with self.phase("huge"):
                trial.try_huge(tracks, self.bench.kernel_arena.memory if self.bench else None)
            if several_backends and self.bench:  # the next may have the same secret, and so the same answers
                self.bench.kernel_arena.wipe()

        put_off = []
        for trial in waiting:
            if trial.shapes_to_time():
                with self.phase("timing"):
                    trial.time(self.ready_bench())
            try_huge(trial, trial.tracks_for_huge())
            if len(waiting) > 1 and trial.tracks_that_lacked_memory_for_huge():
                put_off.append(trial)
            else:
                yield trial
        for trial in put_off:
            for other in waiting:
                other.runner.stop()
            try_huge(trial, trial.tracks_that_lacked_memory_for_huge())
            yield trial

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        start = time.monotonic()
        yield
        self.spent_s[name] += time.monotonic() - start

    def new_trial(self, unpacked: Unpacked, op: str, cache: Path) -> Trial:
        backend, plan, limits, source = unpacked
        core = next(self.cores) if self.policy.shares_a_core else None
        space = Workspace(folder=self.server.new_folder(), limits=limits, source=source, cache=cache, core=core)
        spec = KernelSpec(backend, load_suite(plan.suite).ops[op], plan.reference, self.hanging_helpers[backend.hash])
        arena = self.ready_bench().kernel_arena.access if may_be_timed(spec, plan, self.policy) else None
        return Trial(KernelRunner(self.server, space, arena, self.policy, spec), plan, self.machine.device)

    def ready_bench(self) -> Bench:
        self.bench = self.bench or Bench(self.machine, self.server, self.policy)
        return self.bench
