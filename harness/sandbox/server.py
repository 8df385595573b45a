"""The fork server: it forks confined processes, watches their limits and stops them.

It never touches CUDA, a secret or a backend, so each fork starts clean, with the imports already done.
When the process that started it goes away, for whatever reason, it takes every fork along.
"""

import gc
import json
import os
import resource
import select
import signal
import socket
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NoReturn

from pydantic import TypeAdapter

from harness.sandbox import confine, limits
from harness.sandbox.folders import remove_folder
from harness.sandbox.orders import ProcessEnd, Start, Stop

WATCH_S = 0.1
STORAGE_WATCH_S = 1.0
PR_SET_CHILD_SUBREAPER = 36
ORDER: TypeAdapter[Start | Stop] = TypeAdapter(Start | Stop)

Work = Callable[[Start, list[int]], None]  # what a fork does once it is confined, with its file descriptors


class Forks:
    def __init__(self, control: socket.socket, work: Work) -> None:
        self.control, self.work = control, work
        self.running: dict[int, Start] = {}
        self.excesses: dict[int, str] = {}
        self.storage_watched = 0.0

    def serve(self) -> None:
        while True:
            if select.select([self.control], [], [], WATCH_S if self.running else None)[0]:
                text, handles, _, _ = socket.recv_fds(self.control, 1 << 16, 2)
                if not text:
                    return
                order = ORDER.validate_json(text)
                answer = self.stop(order.pid).model_dump() if isinstance(order, Stop) else self.start(order, handles)
                self.control.send(json.dumps(answer).encode())
            self.watch()

    def start(self, order: Start, handles: list[int]) -> int:
        if not (pid := os.fork()):
            self.control.close()
            run_confined(self.work, order, handles)
        with suppress(OSError):
            os.setpgid(pid, pid)  # the child does this too: whoever is first, the group exists before the pid is known
        for handle in handles:
            os.close(handle)
        self.running[pid] = order
        return pid

    def watch(self) -> None:
        groups = limits.process_groups()
        storage_due = time.monotonic() > self.storage_watched + STORAGE_WATCH_S
        stored_in = cache(limits.stored_in)  # a backend's runners share one folder, which is counted once
        for pid in self.running.keys() - self.excesses.keys():
            order = self.running[pid]
            space, members = order.workspace, groups[pid]
            if excess := (
                limits.process_excess(members, space.limits, order.shared_bytes)
                or limits.output_excess(space.log, space.limits)
                or (storage_due and limits.storage_excess(members, [*map(stored_in, space.writable)], space.limits))
            ):
                self.excesses[pid] = excess
                os.killpg(pid, signal.SIGKILL)
        if storage_due:
            self.storage_watched = time.monotonic()

    def stop(self, pid: int) -> ProcessEnd:
        """Until now the process was not reaped, so no stranger could take its pid and the signals meant for it."""
        with suppress(ProcessLookupError):
            os.killpg(pid, signal.SIGKILL)
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-pid, 0)
        del self.running[pid]
        return ProcessEnd(status=status, excess=self.excesses.pop(pid, None))


def run_confined(work: Work, order: Start, handles: list[int]) -> NoReturn:
    space = order.workspace
    try:
        os.setpgid(0, 0)
        confine.libc().prctl(confine.PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            Path("/proc/self/oom_score_adj").write_text("1000")  # when memory runs out, this process goes first
        log = os.open(space.log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.close(log)
        for handle in handles:
            os.set_inheritable(handle, False)
        os.chdir(space.scratch)
        # Every compile cache hangs from one of these, so none is shared between backends.
        os.environ.update(dict.fromkeys(("HOME", "TMPDIR", "TRITON_HOME", "NUMBA_CACHE_DIR"), str(space.scratch)))
        os.environ["TRITON_CACHE_DIR"] = str(space.cache or space.scratch)
        tempfile.tempdir = None
        if space.core is not None:
            os.sched_setaffinity(0, {space.core})
        if confine.available():
            confine.confine(space.source or space.scratch, space.writable, keep_core=space.core is not None)
        work(order, handles)
    except SystemExit as stop:
        os._exit(stop.code if isinstance(stop.code, int) else 0)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def serve(control: socket.socket, folder: Path, work: Work) -> NoReturn:
    """Until the other end of `control` is closed. Then `folder` is removed."""
    forks = Forks(control, work)
    try:
        confine.libc().prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        confine.available()
        gc.freeze()  # collections in a fork would otherwise walk, and so copy, all of torch
        with suppress(ConnectionError):
            forks.serve()
    finally:
        for pid in forks.running:
            with suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        for pid in list(forks.running):
            forks.stop(pid)
        remove_folder(folder)
    os._exit(0)
