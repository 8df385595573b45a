"""The referee's handle on one runner process."""

import os
import select
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

from harness.errors import HarnessError
from harness.protocol.channel import DONE, GO, Broken, Channel, parse
from harness.protocol.replies import Loading, Reply, Started
from harness.protocol.requests import Load, Request, Setup, SharedArena
from harness.sandbox.client import ForkServer, tail
from harness.sandbox.orders import Start, Workspace

START_S = 300
# A GPU's driver makes one context at a time. Runners that all begin at once are all ready last, while the cores idle.
STARTING = threading.Semaphore(4)

AnyReply = TypeVar("AnyReply", bound=Reply)


class Died(Exception):
    """A runner is gone. The message says why."""


class Hung(Died):
    pass


class ArenaAccess(NamedTuple):
    """What a runner needs to map an arena."""

    description: SharedArena
    handle: int


class RunnerProcess:
    """Its methods raise Died, with the process stopped, if the runner ends, hangs or breaks the protocol."""

    def __init__(
        self, server: ForkServer, space: Workspace, arena: ArenaAccess | None, graphs: bool, patience_s: float
    ) -> None:
        self.server, self.patience_s = server, patience_s
        setup = Setup(device=server.device_type, graphs=graphs, arena=arena.description if arena else None)
        on_host = arena.description.size if arena and not arena.description.cuda_handle else 0
        order = Start(workspace=space, shared_bytes=on_host, setup=setup.model_dump())
        ours, theirs = socket.socketpair()
        self.channel, self.stopping = Channel(ours), threading.Lock()
        with STARTING:
            with theirs:
                self.pid: int | None = server.start(order, [theirs.fileno(), *([arena.handle] if arena else [])])
            try:
                with self.deadline(START_S) as deadline:
                    parse(Started, self.channel.receive(0, deadline)[0])
            except Died as error:
                raise HarnessError(f"a runner could not start: it {error}\n{tail(space.log)}") from None

    def ask(
        self, request: Request, kind: type[AnyReply], data: bytes = b"", most_bytes: int = 0
    ) -> tuple[AnyReply, bytearray]:
        with self.deadline(self.patience_s) as deadline:
            self.channel.send(request.model_dump(), data, deadline)
            text, content = self.channel.receive(most_bytes, deadline)
            return parse(kind, text), content

    def load(self, request: Load) -> Iterator[Loading]:
        """Each reply as it comes. They share one time limit."""
        with self.deadline(self.patience_s) as deadline:
            self.channel.send(request.model_dump(), deadline=deadline)
            while (reply := parse(Loading, self.channel.receive(0, deadline)[0])).importing:
                yield reply
            yield reply

    def go(self) -> None:
        """Starts the calls of a round on a CPU, and waits for "done". This is on the clock."""
        with self.deadline(self.patience_s) as deadline:
            self.channel.signal(GO, deadline)
            self.channel.await_signal(DONE, deadline)

    def spin_until(self, done: Callable[[], bool]) -> None:
        """Also returns when the runner has something to say, as it has when it dies."""
        with self.deadline(self.patience_s) as deadline:
            news = select.poll()
            news.register(self.channel.socket, select.POLLIN)
            while not done() and not news.poll(0):
                if time.monotonic() > deadline:
                    raise TimeoutError

    def reply(self) -> Reply:
        with self.deadline(self.patience_s) as deadline:
            return parse(Reply, self.channel.receive(0, deadline)[0])

    @contextmanager
    def deadline(self, seconds: float) -> Iterator[float]:
        try:
            yield time.monotonic() + seconds
        except TimeoutError:
            self.stop()
            raise Hung(f"gave no answer within {seconds:g} s") from None
        except Broken as broken:
            raise Died(self.stop() or str(broken)) from None
        except OSError:  # another thread stopped it, because the run is being abandoned
            raise Died("was stopped") from None

    def pause(self) -> None:
        self.send_signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.send_signal(signal.SIGCONT)

    def send_signal(self, number: int) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, number)

    def stop(self) -> str | None:
        """Kills it and all that it started. Says how it ended, if it ended by itself or by passing a limit."""
        with self.stopping:
            if not self.pid:
                return None
            try:
                return self.server.stop(self.pid)
            except HarnessError:
                self.send_signal(signal.SIGKILL)
                raise
            finally:
                self.pid = None
                self.channel.socket.close()
