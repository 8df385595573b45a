"""Judges backends. Ops go in batches: baselines while no backend code is alive, checks side by side, timing alone."""

import itertools
import os
import random
import shutil
import time
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

import torch

from harness import precision
from harness.backend import Backend
from harness.referee.contender import Contender, Ruled
from harness.referee.machine import machine_for
from harness.referee.runners import Nursery, Quarters
from harness.referee.stage import Stage
from harness.referee.trial import Trial
from harness.results import DeviceType, Environment, OpResult, Plan, Run
from harness.runner.limits import Limits
from harness.suite.index import load_suite

MOST_IN_BATCH = {"cuda": 20, "cpu": 4}
CONTEXT_BYTES = 1 << 30  # what a waiting runner holds of the GPU


class Referee:
    """Use it in a `with`. It stays warm, so a second backend costs no start-up."""

    def __init__(self, device: DeviceType, limits: Limits | None = None, nursery: Nursery | None = None) -> None:
        self.limits = limits or Limits()
        self.stage: Stage | None = None
        with ExitStack() as stack:
            self.nursery = nursery or Nursery(device)
            stack.callback(self.nursery.close)
            with precision.pinned():
                self.machine = machine_for(device)
            self.environment: Environment = self.machine.environment()
            stack.pop_all()
        cores = sorted(os.sched_getaffinity(0))
        self.side_by_side = len(cores)
        self.cores = itertools.cycle(random.sample(cores, len(cores)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            if self.stage:
                self.stage.close()
        finally:
            self.stage = None
            self.nursery.close()

    def evaluate(self, backend: Backend, plan: Plan) -> Run:
        started, clock = datetime.now(UTC), time.monotonic()
        results = [result for results in self.judge(backend, plan) for result in results]
        return self.conclude(backend, plan, results, started, time.monotonic() - clock)

    def conclude(self, backend: Backend, plan: Plan, results: list[OpResult], started: datetime, seconds: float) -> Run:
        return Run(
            backend_name=backend.name,
            backend_hash=backend.hash,
            plan=plan,
            environment=self.environment,
            started=started,
            seconds=seconds,
            results=tuple(sorted(results, key=lambda result: plan.ops.index(result.op))),
            problems=tuple(map(str, backend.problems)),
        )

    def judge(self, backend: Backend, plan: Plan, ops: Sequence[str] | None = None) -> Iterator[list[OpResult]]:
        """The results of each op as it is finished, in no fixed order."""
        waiting, source = list(plan.ops if ops is None else ops), self.nursery.new_folder()
        backend.write_to(source)
        try:
            with precision.pinned():
                while waiting:
                    with self.machine.held(alone=plan.timing):
                        size = self.batch_size(len(waiting))
                        batch, waiting = waiting[:size], waiting[size:]
                        crowded = yield from self.judge_batch(backend, plan, batch, source)
                        for op in crowded:
                            yield from self.judge_batch(backend, plan, [op], source)
        finally:
            shutil.rmtree(source, ignore_errors=True)
            if self.stage:
                self.stage.kernel_arena.wipe()

    def batch_size(self, waiting: int) -> int:
        most = MOST_IN_BATCH[self.nursery.device_type]
        if self.nursery.device_type == "cuda":
            torch.cuda.empty_cache()
            spare = torch.cuda.mem_get_info()[0] * (1 if self.stage else 0.45)
            most = max(min(most, int(spare * 0.6) // CONTEXT_BYTES), 1)
        return -(-waiting // -(-waiting // most))  # batches of one size, so that the last is not nearly empty

    def judge_batch(
        self, backend: Backend, plan: Plan, ops: list[str], source: Path
    ) -> Generator[list[OpResult], None, list[str]]:
        """Returns the ops that ran out of memory in company, to be judged again alone."""
        trials = [self.new_trial(backend, plan, op, source) for op in ops]
        crowded = []
        pool = ThreadPoolExecutor(self.side_by_side)
        try:
            for trial in trials:
                if trial.may_be_timed:
                    trial.take_baselines(self.stage_for(trial.contender))
            timed = []
            for checked in as_completed(pool.submit(trial.check) for trial in trials):
                trial = checked.result()
                if trial.contender.out_of_memory and len(ops) > 1:
                    trial.contender.dismiss()
                    crowded.append(trial.op.name)
                elif trial.shapes_to_time():
                    timed.append(trial)
                else:
                    yield trial.results()
            for trial in timed:
                trial.time(self.stage_for(trial.contender))
                yield trial.results()
        finally:
            for trial in trials:
                trial.contender.final = Ruled("harness_error", "the run was abandoned")
                trial.contender.dismiss()
            pool.shutdown(cancel_futures=True)
            for trial in trials:
                trial.contender.dismiss()  # again: a thread may have been starting its runner
                shutil.rmtree(trial.contender.quarters.folder, ignore_errors=True)
        return crowded

    def new_trial(self, backend: Backend, plan: Plan, op: str, source: Path) -> Trial:
        core = next(self.cores) if self.nursery.device_type == "cpu" else None
        quarters = Quarters(self.nursery.new_folder(), self.limits, source=source, core=core)
        contender = Contender(self.nursery, quarters, load_suite().ops[op], backend.kernels[op])
        return Trial(contender, backend, plan, self.machine.device)

    def stage_for(self, contender: Contender) -> Stage:
        """The arenas are made when first needed, and a runner maps one only if it may be timed."""
        self.stage = self.stage or Stage(self.machine, self.nursery)
        arena = self.stage.kernel_arena
        contender.quarters = replace(contender.quarters, arena=arena.description, arena_handles=arena.handles)
        return self.stage
