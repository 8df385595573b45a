"""What one runner may use, with all that it starts. Resource limits would not do: they bind one process at a time,
spare root, and an address-space limit breaks CUDA. So the fork server measures, and kills."""

import errno
import os
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from harness.compat import host
from harness.results import Record

MOST_FILES = 50_000
LEAST_MACHINE_MB = 8000  # with less, half of it may be too little for an honest kernel and its compiler


class Limits(Record):
    call_s: float = 60
    compile_s: float = 300  # in place of call_s for languages that run a C or CUDA compiler
    op_s: float = 1800
    # Met before the machine runs out, so that the verdict can say why.
    memory_mb: int = Field(default_factory=lambda: min(16_000, host.memory_mb() // 2))
    processes: int = 64
    threads: int = 512
    output_mb: int = 64
    scratch_mb: int = 4000


def process_groups() -> dict[int, list[int]]:
    groups = defaultdict(list)
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            groups[os.getpgid(int(name))].append(int(name))
    return groups


def process_excess(members: list[int], limits: Limits, arena_bytes: int) -> str | None:
    if len(members) > limits.processes:
        return f"started more than {limits.processes} processes"
    used = {"RssAnon": 0, "RssShmem": 0, "VmSwap": 0, "Threads": 0}
    for pid in members:
        with suppress(OSError):
            for line in Path(f"/proc/{pid}/status").read_text(errors="replace").split("\n"):
                name, _, value = line.partition(":")
                if name in used:
                    used[name] += int(value.split()[0])
    if used["Threads"] > limits.threads:
        return f"started more than {limits.threads} threads"
    if used["RssAnon"] + used["VmSwap"] + max(used["RssShmem"] - arena_bytes // 1024, 0) > limits.memory_mb * 1024:
        return memory_excess(limits)
    return None


def memory_excess(limits: Limits) -> str:
    return f"used more than {limits.memory_mb} MB of memory"


def output_excess(log: Path, limits: Limits) -> str | None:
    with suppress(OSError):
        if log.stat().st_size > limits.output_mb << 20:
            return f"printed more than {limits.output_mb} MB"
    return None


class Stored(NamedTuple):
    """What a folder holds."""

    sizes: dict[tuple[int, int], int]  # by device and inode, so that a file with two names counts once
    uncountable: str | None = None  # why the count is not whole


def stored_in(folder: Path) -> Stored:
    """It stops counting just past MOST_FILES."""
    sizes: dict[tuple[int, int], int] = {}
    folders = [str(folder)]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    status = entry.stat(follow_symlinks=False)
                    sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
                    if entry.is_dir(follow_symlinks=False):
                        folders.append(entry.path)
                    if len(sizes) > MOST_FILES:
                        return Stored(sizes)
        except OSError as error:  # most often, it has just deleted what was being counted
            if error.errno in (errno.ENAMETOOLONG, errno.EACCES):
                return Stored(sizes, error.strerror)
    return Stored(sizes)


def storage_excess(members: list[int], writable: list[Stored], limits: Limits) -> str | None:
    """Counts the folders that it can write, and open files that have no name: deleted ones and those in memory."""
    sizes: dict[tuple[int, int], int] = {}
    for pid in members:
        with suppress(OSError):
            for link in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(OSError):
                    if not (status := link.stat()).st_nlink:
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    for folder in writable:
        if folder.uncountable:
            return f"made a folder whose files cannot be counted ({folder.uncountable})"
        sizes |= folder.sizes
    if len(sizes) > MOST_FILES:
        return f"made more than {MOST_FILES} files"
    if sum(sizes.values()) > limits.scratch_mb << 20:
        return f"wrote more than {limits.scratch_mb} MB of files"
    return None
