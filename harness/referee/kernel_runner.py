"""A runner with one op's kernel loaded. It is started when first needed, and replaced when it dies."""

import signal
import sysconfig
import time
from typing import NamedTuple

from harness import languages
from harness.backend import Backend, Kernel
from harness.errors import HarnessError
from harness.ops.schema import Op
from harness.protocol.replies import Loading
from harness.protocol.requests import Load, Request
from harness.protocol.text import clip
from harness.referee.policy import Policy
from harness.referee.process import AnyReply, ArenaAccess, Died, Hung, RunnerProcess
from harness.referee.verdict import CannotGoOn, Event, Observation
from harness.results import DeviceType
from harness.sandbox.client import ForkServer, tail
from harness.sandbox.orders import Workspace
from harness.sandbox.tools import why_unsupported

COMPILED = ("c", "cuda", "cute")
MOST_NOTES = 16


class KernelSpec(NamedTuple):
    """The kernel that a runner is to load."""

    backend: Backend
    op: Op
    reference: bool  # it is our own torch.compile backend
    hanging: dict[str, str]  # helpers whose import has hung, and how. A backend's runners share it, and wait once.

    @property
    def kernel(self) -> Kernel:
        return self.backend.kernels[self.op.name]

    def why_unusable(self, device_type: DeviceType) -> Observation | None:
        """What can be told without running the kernel."""
        kernel = self.kernel
        if kernel.error:
            return Observation("import_failed", kernel.error)
        if why := why_unsupported(kernel.language, device_type, self.backend.source_of(kernel).decode()):
            wrong_device = device_type == "cpu" and "cpu" not in languages.get(kernel.language).devices
            return Observation("asked_for_gpu" if wrong_device else "language_missing", why)
        return None


class KernelRunner:
    """Its methods raise Died when the runner does, and CannotGoOn when there can be no runner."""

    def __init__(
        self, server: ForkServer, space: Workspace, arena: ArenaAccess | None, policy: Policy, spec: KernelSpec
    ) -> None:
        self.server, self.space, self.arena, self.policy, self.spec = server, space, arena, policy, spec
        self.op, self.kernel, self.graphs = spec.op, spec.kernel, policy.graphs
        self.running: RunnerProcess | None = None
        self.interpreted = False
        self.notes = list(self.kernel.notes)
        self.spent_s = 0.0
        self.shortages = server.memory_shortages()
        # Why no runner is started any more. Trying again would only cost the same time for every track.
        self.unusable = spec.why_unusable(policy.device_type)

    def process(self) -> RunnerProcess:
        if self.unusable:
            raise CannotGoOn(*self.unusable)
        if not (self.running and self.running.pid):
            limits = self.space.limits
            patience_s = limits.compile_s if self.spec.reference or self.kernel.language in COMPILED else limits.call_s
            self.running = RunnerProcess(self.server, self.space, self.arena, self.graphs, patience_s)
            if fault := self.load(self.running):
                self.unusable = fault
                raise CannotGoOn(*fault)
        return self.running

    def load(self, process: RunnerProcess) -> Observation | None:
        kernel, reply = self.kernel, Loading()
        request = Load(
            op=self.op,
            path=kernel.path,
            function=kernel.function,
            helpers=kernel.helpers,
            reference=self.spec.reference,
        )
        try:
            for reply in process.load(request):
                if reply.importing and reply.importing in self.spec.hanging:
                    process.stop()
                    raise Died(self.spec.hanging[reply.importing])
            reply = self.take_in(reply)
        except Died as died:
            self.raise_if_machine_was_short()
            helper = reply.importing if reply.importing != kernel.path else None
            if helper and isinstance(died, Hung):
                self.spec.hanging[helper] = str(died)
            doing = f"importing {helper}" if helper else "being imported"
            return Observation("crash", clip(f"while {doing}, it {died}"))
        if reply.fallback:
            return Observation("fallback", reply.fallback)
        if reply.raised:
            event: Event = "asked_for_gpu" if reply.cause == "needs_gpu" else "import_failed"
            return Observation(event, reply.raised.message, reply.cause == "out_of_memory")
        return None

    def ask(
        self, request: Request, kind: type[AnyReply], data: bytes = b"", most_bytes: int = 0
    ) -> tuple[AnyReply, bytearray]:
        process, start = self.process(), time.monotonic()
        try:
            reply, content = process.ask(request, kind, data, most_bytes)
            self.spent_s += time.monotonic() - start
            if self.spent_s > self.space.limits.op_s:
                raise Hung(f"took more than {self.space.limits.op_s:g} s in all")
        except Hung as hung:
            self.unusable = Observation("crash", f"not run, because on another track it {hung}")
            self.stop()
            raise
        except Died:
            self.raise_if_machine_was_short()
            raise
        return self.take_in(reply), content

    def take_in(self, reply: AnyReply) -> AnyReply:
        """Keeps what any reply can say about the runner as a whole."""
        if not self.policy.interprets_triton:  # a GPU has none of a CPU's excuses
            raised = (
                reply.raised.model_copy(update={"cause": "kernel"})
                if reply.raised and reply.cause == "needs_gpu"
                else reply.raised
            )
            reply = reply.model_copy(update={"interpreted": False, "raised": raised})
        self.interpreted |= reply.interpreted
        self.add_notes(*reply.notes)
        if reply.raised:  # as it does when its compiler is killed
            self.raise_if_machine_was_short()
        if reply.raised and reply.cause == "device_lost":
            self.stop()
            raise Died(f"broke the GPU context: {reply.raised.message}")
        return reply

    def raise_if_machine_was_short(self) -> None:
        """A process that the machine kills for lack of memory looks like a crash, but is not the kernel's fault."""
        before, self.shortages = self.shortages, self.server.memory_shortages()
        if self.shortages > before:
            self.stop()
            raise HarnessError("this machine ran out of memory while the kernel was judged")

    def add_notes(self, *notes: str) -> None:
        self.notes = list(dict.fromkeys([*self.notes, *notes]))[:MOST_NOTES]

    def use_graphs(self, graphs: bool) -> None:
        """A runner is set up for one way or the other, so this takes a new one."""
        self.stop()
        self.graphs = graphs

    def log(self) -> str:
        """The end of what the kernel printed. It is published, so this machine's folders are left out."""
        scratch, packages = self.space.scratch, sysconfig.get_path("purelib")
        text = tail(self.space.log).replace(f"{packages}/", "")
        return text.replace(f"{scratch}/backend/", "").replace(str(scratch), ".")

    def pause(self) -> None:
        if self.running:
            self.running.pause()

    def resume(self) -> None:
        if self.running:
            self.running.resume()

    def stop(self) -> None:
        if self.running:
            self.running.stop()

    def abandon(self) -> None:
        """Kills it for good, without waiting for it to end. Another thread may call this, and `stop` must follow."""
        self.unusable = Observation("our_fault", "the run was abandoned")
        if self.running:
            self.running.send_signal(signal.SIGKILL)
