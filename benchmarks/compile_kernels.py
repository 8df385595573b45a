"""Compiles a Triton backend's launches for an H100, on a machine without a GPU. Nothing is run.

    python -m benchmarks.compile_kernels mm attention:1 [--tracks bf16,f32] [--cases] [--save FOLDER]

Kernels are called on the suite's GPU timed shapes, with tensors that hold no memory. `attention:1` is that op's second
shape, and `attention:1~` a ragged one near it.
The exit status is 1 if a call raises, or a kernel needs more shared memory or registers than an SM has.
"""

import argparse
import ast
import importlib
import io
import math
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget

from harness.backend import read_backend
from harness.ops.binding import bind
from harness.ops.loading import load_kernel
from harness.results import Track
from harness.suite.cases import Case, huge_cases, load_cases, timed_cases
from harness.suite.derived.secret import neighbour_case
from harness.suite.index import load_suite
from harness.suite.values import without_memory

TUNED = Path(__file__).parent.parent / "fixtures/backends/triton-tuned"
SMS = 132
SHARED_BYTES, REGISTERS, WARPS, PROGRAMS = 227 << 10, 1 << 16, 64, 32  # the most that an SM holds
RESERVED_BYTES = 1 << 10  # of shared memory, for each program


class Launch(NamedTuple):
    binary: Any
    grid: Any
    log: str  # of ptxas; empty where an earlier launch compiled the binary
    seconds: float

    def logged(self, pattern: str) -> int:
        return max(map(int, re.findall(pattern, self.log)), default=0)

    @property
    def registers(self) -> int:
        return self.logged(r"Used (\d+) registers")

    @property
    def fits(self) -> bool:
        needs = self.binary.metadata
        return bool(needs.shared <= SHARED_BYTES and self.registers * 32 * needs.num_warps <= REGISTERS)

    @property
    def waves(self) -> float:
        """The grid over the programs that the card holds at once. Just above a whole number, most SMs end up idle."""
        needs = self.binary.metadata
        by_registers = REGISTERS // (triton.cdiv(self.registers, 8) * 8 * 32 * needs.num_warps)
        by_memory = (SHARED_BYTES + RESERVED_BYTES) // (needs.shared + RESERVED_BYTES)
        return math.prod(self.grid) / (SMS * max(min(by_registers, by_memory, WARPS // needs.num_warps, PROGRAMS), 1))

    def describe(self) -> str:
        needs, spilled = self.binary.metadata, self.logged(r"(\d+) bytes spill stores")
        start = f"{self.binary.name} {self.binary.hash[:6]}, grid {self.grid}"
        if not self.log:
            return f"{start}, as before"
        figures = f"{self.waves:.2f} waves, {needs.num_warps} warps, {self.registers} registers, {spilled} B spilled"
        notes = re.findall(r"Potential Performance Loss: (.*)", self.log) + ([] if self.fits else ["DOES NOT FIT"])
        return ", ".join([start, figures, f"{needs.shared / 1024:.1f} KB shared", f"{self.seconds:.1f} s", *notes])


@contextmanager
def pretend_h100() -> Iterator[list[Launch]]:
    """Within it, torch and Triton see an H100. A launch is compiled, and added to the list in place of being run."""
    launches: list[Launch] = []
    run = triton.JITFunction.run

    def compile_only(kernel: Any, *args: Any, grid: Any, warmup: bool, **options: Any) -> None:
        started = time.monotonic()
        with redirect_stdout(io.StringIO()) as log:
            binary = run(kernel, *args, grid=grid, warmup=True, **options)
        launches.append(Launch(binary, grid, log.getvalue(), time.monotonic() - started))

    driver = SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
    )
    card = SimpleNamespace(major=9, minor=0, multi_processor_count=SMS, shared_memory_per_block_optin=SHARED_BYTES)
    with (
        tempfile.TemporaryDirectory() as cache,  # ptxas says nothing of a kernel that Triton has cached
        mock.patch.dict("os.environ", TRITON_CACHE_DIR=cache, TRITON_DUMP_PTXAS_LOG="1", TRITON_INTERPRET="0"),
        mock.patch.object(triton.runtime.driver, "_active", driver),
        mock.patch.object(triton.JITFunction, "run", compile_only),
        mock.patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            get_device_capability=lambda *_: (card.major, card.minor),
            get_device_properties=lambda *_: card,
        ),
    ):
        yield launches


def ragged(case: Case) -> Case:
    """The shape that `~` stands for."""
    return neighbour_case(case, b"tuning") or case


def chosen_cases(op: str, track: Track, shape: str, checked: bool) -> list[Case]:
    if checked:
        return [*load_cases(op, track), *(huge.big for huge in huge_cases(op, track, "cuda"))]
    timed = enumerate(timed_cases(op, track, "cuda"))
    cases = [case for number, case in timed if shape.removesuffix("~") in ("", str(number))]
    return list(map(ragged, cases)) if shape.endswith("~") else cases


def save(binary: Any, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    file = folder / f"{binary.name}-{binary.hash[:6]}"
    for stage in ("ttgir", "ptx"):
        file.with_suffix(f".{stage}").write_text(binary.asm[stage])
    disassemble = [triton.knobs.nvidia.nvdisasm.path, "--print-code", binary.metadata_group[f"{binary.name}.cubin"]]
    file.with_suffix(".sass").write_bytes(subprocess.check_output(disassemble))


def first_cause(error: BaseException) -> str:
    """Triton wraps an error once for each function that it passed through. The innermost has the line at fault."""
    while isinstance(error.__cause__, triton.CompilationError):
        error = error.__cause__
    return f"{type(error).__name__}: {error}"


def compile_op(wanted: str, track: Track, options: argparse.Namespace, launches: list[Launch]) -> bool:
    """Prints the op's launches, and says whether all of them could run."""
    op, _, shape = wanted.partition(":")
    op += "" if "." in op else ".default"
    entry = read_backend(options.backend).kernels[op]
    kernel = bind(load_kernel(options.backend, entry.path, entry.function).function, load_suite().ops[op])
    for setting in options.set:
        module, constant, value = re.split(r"[.=]", setting, maxsplit=2)
        setattr(importlib.import_module(module), constant, ast.literal_eval(value))
    first, passed = len(launches), True
    for case in chosen_cases(op, track, shape, options.cases):
        call, before, lines = without_memory(case), len(launches), []
        try:
            kernel(*call.args, **call.kwargs)
        except Exception as error:
            passed, lines = False, [f"FAILED: {first_cause(error)}"]
        lines += [launch.describe() for launch in launches[before:] if launch.log or not options.cases]
        if lines:
            print(f"{op} {track} {case.id}: {case.describe()[:160]}", *lines, sep="\n    ", flush=True)
    new = [launch for launch in launches[first:] if launch.log]
    for launch in new if options.save else []:
        save(launch.binary, options.save)
    print(f"{op} {track}: {len(new)} new variants in {sum(launch.seconds for launch in new):.1f} s")
    return passed and all(launch.fits for launch in new)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ops", nargs="+", metavar="OP[:SHAPE]")
    parser.add_argument("--backend", type=lambda path: Path(path).resolve(), default=TUNED)
    parser.add_argument("--tracks", default="bf16")
    parser.add_argument("--cases", action="store_true", help="the checked and huge cases, in place of the timed shapes")
    parser.add_argument("--set", action="append", default=[], metavar="MODULE.CONSTANT=VALUE")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="for each kernel's Triton IR, PTX and SASS")
    options = parser.parse_args()
    with pretend_h100() as launches:
        passed = [compile_op(op, track, options, launches) for op in options.ops for track in options.tracks.split(",")]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
