"""`enable`: which kernels of a backend serve which calls, and the handle that reports on them."""

import atexit
import gc
import os
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cache, partial
from typing import Self, get_args

import torch

from harness.backend import Backend, Kernel
from harness.compat import router, triton_hooks
from harness.compat.compiling import CompileWatch
from harness.compat.router import NativeRouter
from harness.dispatch import agreement, pytorch
from harness.dispatch.attention import ATTENTION_OPS, AttentionBridge
from harness.dispatch.code import KernelCode
from harness.dispatch.evidence import BoardTimes, KernelSource
from harness.dispatch.importing import ONE_AT_A_TIME, Importer
from harness.dispatch.learner import Learner, LearningBudget
from harness.dispatch.lessons import Lessons
from harness.dispatch.route import Route, Use
from harness.dispatch.scope import LeftAlone, scope_of
from harness.dispatch.sources import read_sources
from harness.errors import InputError
from harness.ops.schema import Op
from harness.results import DeviceType, Track
from harness.suite.index import load_suite

# So that `enable(...)` lasts without anyone holding what it returns.
ACTIVE: list["Enabled"] = []


def enable(
    path: str | os.PathLike[str],
    *,
    device: str | torch.device | None = None,
    ops: str | Iterable[str] | None = None,
    force: bool = False,
    keys: str | os.PathLike[str] | None = None,
) -> "Enabled":
    """Run PyTorch's ops on a backend's kernels, until `disable` or the end of a `with` block.

    The backend's code runs unconfined, with all the rights of this process.

    A folder or a source zip serves every call that it has a kernel for. An artifact, or a best-of-the-board zip, serves
    only verified tracks, and only the calls on which a kernel beats eager; `force` extends that to every shape.

    A site's address gives the best of its board, from signed artifacts. They are checked against `keys` (a file, a
    folder, or a key in hex), or else against the keys that the site lists.
    """
    names = ops.split(",") if isinstance(ops, str) else ops
    wanted = None if names is None else set(load_suite().select(names))
    with _collector_paused(), _warming_up():
        name, (first, *others) = read_sources(path, wanted, keys, _devices_here(device))
        device_type = _device_type(device, first.evidence)
        enabled = Enabled(first.backend, first.evidence, device_type, first.wanted, force, others)
    enabled.name = name
    if not enabled._routes:
        reasons = dict.fromkeys(use.note for use in enabled.report()) or ["it has no kernel for these ops"]
        warnings.warn(f"{name} serves no op: {'; '.join(list(reasons)[:3])}", stacklevel=2)
    return enabled.__enter__()


@atexit.register  # before torch takes away the Python functions beneath the routers
def disable() -> None:
    """Give every op back to PyTorch."""
    for enabled in reversed(ACTIVE[:]):
        enabled.disable()


@contextmanager
def _collector_paused() -> Iterator[None]:
    """An artifact's many short-lived records would set off full collections, which are slow beside a large model."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def _warming_up() -> Iterator[None]:
    """Meanwhile, other threads do what the first trial would wait for."""
    jobs: list[Callable[[], None]] = []
    if "triton" in sys.modules:  # before its first launch, it hashes its own large library
        jobs.append(triton_hooks.warm_up)
    # Another backend would count these calls as the model's, and a capture forbids them.
    if torch.cuda.is_initialized() and not ACTIVE and not torch.cuda.is_current_stream_capturing():
        jobs.append(partial(agreement.warm_up, torch.device("cuda", torch.cuda.current_device())))

    def run_jobs() -> None:
        # Not beside a kernel's import, which changes `sys.modules` and may time or capture work on the GPU.
        with ONE_AT_A_TIME, ThreadPoolExecutor() as threads:
            for job in jobs:
                threads.submit(job)

    with ThreadPoolExecutor() as beside:
        beside.submit(run_jobs)
        yield


def _devices_here(asked: str | torch.device | None) -> Callable[[str, str], int]:
    """How well a board, given by its type and model of device, suits this machine. 0 is not at all."""

    def suits(device_type: str, model: str) -> int:
        if asked and not str(asked).lower().startswith(device_type):
            return 0
        if device_type == "cpu":
            return 1
        return 2 + (model == torch.cuda.get_device_name()) if torch.cuda.is_available() else 0

    return suits


def _device_type(asked: str | torch.device | None, evidence: BoardTimes | None) -> DeviceType:
    measured = evidence.board.device_type if evidence else None
    given = str(asked or measured or ("cuda" if torch.cuda.is_available() else "cpu")).lower().partition(":")[0]
    if given not in get_args(DeviceType):
        raise InputError(f"the device must be cpu or cuda, not {asked!r}")
    if evidence and given != measured:
        raise InputError(f"these kernels were judged on {evidence.board.device}; judge them on {given} first")
    if given == "cpu":
        return "cpu"
    if not torch.cuda.is_available():
        raise InputError(
            (f"these kernels were judged on {evidence.board.device}, and " if evidence else "") + "there is no GPU here"
        )
    if evidence and (here := torch.cuda.get_device_name()) != evidence.board.device:
        warnings.warn(f"these kernels were timed on {evidence.board.device}, and this is {here}", stacklevel=3)
    return "cuda"


class Enabled:
    """A backend in the dispatcher. After it is disabled, `with` enables it again, with its counts and its plans."""

    def __init__(
        self,
        backend: Backend,
        evidence: BoardTimes | None,
        device: DeviceType,
        wanted: set[str] | None,
        force: bool,
        others: Sequence[KernelSource] = (),
    ) -> None:
        """`others` give the kernels for other ops."""
        self.name, self.device = backend.name, device
        self.by_shape = evidence is not None and not force
        # On the CPU, a kernel that serves every call has nothing to learn.
        self.native = (self.by_shape or device == "cuda") and _router_is_built()
        self._budget = LearningBudget()
        self._importers: list[Importer] = []
        self._left_alone: list[Use] = []
        self._routes: list[Route] = []
        self._compiling = CompileWatch(self._warn_of_compiling)
        for source in (KernelSource(backend, evidence, wanted), *others):
            self._add_backend(source)
        self._registrations = [route.registration for route in self._routes]
        attention = [route for route in self._routes if route.op.name in ATTENTION_OPS]
        if attention and (self.native or not self.by_shape):
            self._registrations.append(AttentionBridge(attention, self.by_shape).registration)

    def _add_backend(self, source: KernelSource) -> None:
        suite, (backend, evidence, wanted) = load_suite(), source
        self._importers.append(Importer(backend))
        lessons = Lessons(backend.hash, self.device, forced=not self.by_shape) if self.native else None
        for name, kernel in backend.kernels.items():
            # A variant without a kernel of its own was never timed, so it needs a trial.
            variants = suite.variants(name) if self.native or not self.by_shape else []
            ops = [suite.ops[name], *(variant for variant in variants if variant.name not in backend.kernels)]
            if ops := ops if wanted is None or name in wanted else [op for op in ops if op.name in wanted]:
                try:
                    self._add_kernel(kernel, ops, evidence, lessons)
                except LeftAlone as why:
                    self._left_alone.append(Use(ops[0].name, kernel.path, note=str(why)))

    def _add_kernel(self, kernel: Kernel, ops: list[Op], evidence: BoardTimes | None, lessons: Lessons | None) -> None:
        own, importer = load_suite().ops[kernel.op], self._importers[-1]
        scope = scope_of(own, kernel, importer.backend, evidence, self.device, self.by_shape, self.native)
        code = KernelCode(importer, kernel, self.device)
        # A model calls few of a board's ops, so those that wait for a trial are imported only for it.
        if not (self.by_shape and self.native) and code.why_unusable:
            raise LeftAlone(code.why_unusable)
        for op in ops:
            if why_not := pytorch.why_not_registrable(op.name, self.device.upper()):
                self._left_alone.append(Use(op.name, kernel.path, note=why_not))
                continue
            narrowed = scope._replace(tracks=scope.tracks & op.cases.keys())
            if op is not own and self.by_shape:
                narrowed = narrowed._replace(wins={})
            learner = Learner(op, self.device, narrowed, self._budget, lessons, self._router) if lessons else None
            self._routes.append(Route(op, self.device, code, narrowed, learner))

    @property
    def _router(self) -> NativeRouter | None:
        """One of its routers, which all count calls on one clock."""
        return learner.router if self._routes and (learner := self._routes[0].learner) else None

    def _warn_of_compiling(self) -> None:
        message = f"torch.compile is in use: it generates its own code for most ops, which never reaches {self.name}"
        warnings.warn(message, stacklevel=1)

    def __enter__(self) -> Self:
        if self not in ACTIVE:
            ACTIVE.append(self)
            self._compiling.start()
        for registration in self._registrations:
            registration.open()
        return self

    def __exit__(self, *raised: object) -> None:
        self.disable()

    def disable(self) -> None:
        for registration in self._registrations:
            registration.close()
        if self in ACTIVE:
            ACTIVE.remove(self)
            self._compiling.stop()

    def learning(self) -> AbstractContextManager[None]:
        """Within this block every call is tried at once, without waiting to see whether it comes back."""
        return self._router.hurried() if self._router else nullcontext()

    @property
    def learning_seconds(self) -> float:
        """The time that trials have taken so far."""
        return self._budget.spent_s

    @property
    def served(self) -> int:
        """How many calls the kernels have run."""
        return sum(route.served for route in self._routes)

    @property
    def tracks(self) -> set[Track]:
        """Those on which any kernel may run."""
        return {track for route in self._routes for track in route.scope.tracks}

    def report(self) -> list[Use]:
        """For each op that the backend has a kernel for, the calls so far. The busiest come first."""
        uses = [*map(replace, self._left_alone), *(route.report() for route in self._routes)]
        return sorted(uses, key=lambda use: (-use.served, -use.passed, use.op))

    def __str__(self) -> str:
        uses = [use for use in self.report() if use.served or use.passed or use.note]
        rows = [("op", "served", "passed", "kernel")]
        rows += [
            (u.op, f"{u.served:,}", f"{u.passed:,}", u.kernel + (f" ({u.remarks})" if u.remarks else "")) for u in uses
        ]
        width = max(len(row[0]) for row in rows)
        lines = [f"{op:{width}}  {served:>8}  {passed:>8}  {kernel}" for op, served, passed, kernel in rows]
        return "\n".join([f"{self.name} on {self.device}, {'by shape' if self.by_shape else 'on every shape'}", *lines])


@cache
def _router_is_built() -> bool:
    try:
        router.library()
    except router.NotBuilt as why:
        consequence = "Kernels are called through Python, which is slower, and new shapes are not learnt"
        warnings.warn(f"opboard needs a C++20 compiler to build its router ({why}). {consequence}.", stacklevel=4)
        return False
    return True
