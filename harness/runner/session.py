"""A runner's side of the conversation."""

import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any

import torch

from harness.compat.triton_precompile import precompile
from harness.ops import precision
from harness.ops.calls import overload
from harness.ops.loading import imports_watched, working_copy
from harness.ops.tensors import InputSets, synchronize
from harness.protocol import signals
from harness.protocol.channel import DONE, GO, Broken, Channel
from harness.protocol.replies import Called, Loading, Prepared, Raised, Reply, Started
from harness.protocol.requests import (
    CallOnCase,
    CallOnHuge,
    CompileAhead,
    Load,
    PlayRound,
    Prepare,
    Rehearse,
    Request,
    Setup,
    parse_request,
)
from harness.protocol.text import clip
from harness.runner import memory
from harness.runner.checking import call_on_meta_tensors, run_case, run_huge_case
from harness.runner.fallback.taps import Taps
from harness.runner.kernel import Objection, WatchedKernel
from harness.runner.timed import CaptureFailed, TimedCalls, capture
from harness.sandbox import confine
from harness.sandbox.orders import Start, Workspace

COPIED_OUTPUT = "An output was not allocated by PyTorch on the calling stream, so its time includes a copy."


class Session:
    def __init__(self, channel: Channel, space: Workspace, setup: Setup, handles: list[int], computing: Taps) -> None:
        self.channel, self.space, self.computing = channel, space, computing
        self.device = torch.device(setup.device)
        self.kernel: WatchedKernel | None = None
        self.timed: TimedCalls | None = None
        self.capturing_stream: torch.cuda.Stream | None = None
        self.idle_graph: torch.cuda.CUDAGraph | None = None
        self.received = bytearray()  # the raw bytes that came with the request
        self.to_send = b""  # and those that go with the reply
        if not space.source:
            computing.overrides.remove()
        precision.set_flags(precision.FLAGS)
        torch.set_num_threads(1)
        torch.set_grad_enabled(False)
        one = torch.zeros(1, device=self.device)
        if setup.graphs:
            self.capturing_stream = torch.cuda.Stream()  # the default stream cannot be captured
            torch.cuda.set_stream(self.capturing_stream)
        self.memory = memory.attach(setup.arena, handles[0]) if setup.arena else None
        if isinstance(self.memory, memory.CudaMemory) and setup.graphs:
            # It also keeps the pool in use: PyTorch will not capture into one whose last graph has gone.
            self.idle_graph, self.idle_output = capture(self.memory, one.zero_)
        if setup.graphs:
            # Cases run where a model does. Elsewhere, a launch that names no stream would race with the poison.
            torch.cuda.set_stream(torch.cuda.default_stream())

    def answer(self, request: Request, data: bytearray) -> None:
        handlers: dict[type[Request], Callable[[Any], Reply]] = {
            Load: self.load,
            CallOnCase: self.check,
            Rehearse: self.rehearse,
            CompileAhead: self.compile_ahead,
            Prepare: self.prepare,
            PlayRound: self.round,
            CallOnHuge: self.call_on_huge,
        }
        self.received, self.to_send = data, b""
        try:
            reply = handlers[type(request)](request)
        except Objection as objection:
            reply = Reply(objection=clip(str(objection)))
        except Broken:
            raise
        except (Exception, SystemExit) as error:
            reply = Reply(raised=self.blamed(error))
        if self.kernel:
            seen = {"fallback": self.kernel.fallbacks.take(), "interpreted": self.kernel.triton.interpreted}
            reply = reply.model_copy(update=seen)
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):
                stream.flush()
        self.channel.send(reply.model_dump(), self.to_send)

    def blamed(self, error: BaseException) -> Raised:
        if isinstance(error, CaptureFailed):
            cause = error.__cause__ or error
            raised = self.kernel.blame.raised(cause) if self.kernel else Raised(message=clip(str(cause)))
            return raised.model_copy(update={"cause": "capture"})
        if not self.kernel:
            return Raised(message=clip(f"{type(error).__name__}: {error}"))
        raised = self.kernel.blame.raised(error)
        try:
            synchronize(self.device)
        except RuntimeError:  # an illegal access spoils the context for good
            return raised.model_copy(update={"cause": "device_lost"})
        return raised

    def load(self, request: Load) -> Reply:
        assert self.space.source
        source = working_copy(self.space.source, self.space.scratch / "backend", [request.path, *request.helpers])
        self.kernel = WatchedKernel(request.op, source, self.device)
        if request.reference:
            self.computing.overrides.remove()
            self.kernel.poison.remove()
        else:
            self.kernel.watch_for_fallbacks(self.computing)
        with imports_watched(source, lambda path: self.channel.send(Loading(importing=clip(path)).model_dump())):
            return Reply(notes=tuple(map(clip, self.kernel.load(request.path, request.function))))

    def check(self, request: CallOnCase) -> Called:
        assert self.kernel
        self.kernel.triton.limit_launches(request.longest_launch_s)
        outputs, self.to_send = run_case(self.kernel, request.op, request.forms, memoryview(self.received))
        return Called(outputs=outputs)

    def call_on_huge(self, request: CallOnHuge) -> Called:
        assert self.kernel
        self.kernel.triton.limit_launches(request.longest_launch_s)
        self.kernel.triton.switch("first")
        spare = self.memory.whole if self.memory else None
        try:
            outputs, self.to_send = run_huge_case(self.kernel, request, memoryview(self.received), spare)
        finally:
            torch.cuda.empty_cache()
        return Called(outputs=outputs)

    def rehearse(self, request: Rehearse) -> Reply:
        assert self.kernel
        self.kernel.triton.switch("compile")
        with suppress(Exception), self.kernel.fallbacks.excusing():
            zeros = [torch.zeros(size, dtype=torch.uint8, device=self.device) for size in request.form.sizes]
            self.kernel.call(self.kernel.op, request.form.call([it.untyped_storage() for it in zeros], self.device))
        zeros = []
        synchronize(self.device)
        torch.cuda.empty_cache()
        return Reply()

    def compile_ahead(self, request: CompileAhead) -> Reply:
        assert self.kernel
        hooks, function = self.kernel.triton, self.kernel.bound[self.kernel.op.name]

        def calls() -> None:
            hooks.switch("first")
            call_on_meta_tensors(function, request.forms)
            hooks.switch("compile")
            call_on_meta_tensors(function, request.timed)

        precompile(calls, request.seconds)
        return Reply()

    def prepare(self, request: Prepare) -> Prepared:
        assert self.memory
        self.timed = None
        if self.capturing_stream is not None:
            synchronize(self.device)
            torch.cuda.set_stream(self.capturing_stream)
        op, inputs = request.op, InputSets(request.form, request.count)
        if kernel := self.kernel:
            kernel.poison.remove()
            kernel.triton.switch("measure")
            watch = kernel.fallbacks
            self.timed = TimedCalls(op, kernel.bound[op.name], inputs, self.memory, watch.settle, watch.excusing)
        else:
            self.timed = TimedCalls(op, overload(op.name), inputs, self.memory, lambda _: None, nullcontext)
        reply = self.timed.prepare(request.graph, request.may_shorten)
        if self.timed.copied and self.device.type == "cuda":
            return reply.model_copy(update={"notes": (COPIED_OUTPUT,)})
        return reply

    def round(self, request: PlayRound) -> Reply:
        assert self.timed
        if not request.idle:
            self.timed.release()
        self.channel.send({})
        try:
            self.await_go()
            if not request.idle:
                self.timed.run()
            elif self.idle_graph:
                self.idle_graph.replay()
        finally:
            self.say_done()
        synchronize(self.device)
        return Reply()

    def await_go(self) -> None:
        if not isinstance(self.memory, memory.CudaMemory):
            self.channel.await_signal(GO)
        elif self.timed and self.timed.graph:
            self.memory.signals.await_on_stream(signals.GO)
        else:
            while not self.memory.signals.is_set(signals.GO):  # a sleeper would wake tens of microseconds late
                pass

    def say_done(self) -> None:
        if not isinstance(self.memory, memory.CudaMemory):
            self.channel.signal(DONE)
        elif self.timed and self.timed.graph:
            self.memory.signals.set_on_stream(signals.DONE)
        else:
            synchronize(self.device)  # the calls may have used any stream
            self.memory.signals.set(signals.DONE)


def serve(computing: Taps, order: Start, handles: list[int]) -> None:
    """The first descriptor is the socket to the referee, and the second, if there is one, belongs to the arena."""
    channel = Channel(socket.socket(fileno=handles[0]))
    session = Session(channel, order.workspace, Setup(**order.setup), handles[1:], computing)
    channel.send(Started(confined=confine.available()).model_dump())
    with suppress(Broken):
        while True:
            text, data = channel.receive()
            session.answer(parse_request(text), data)
