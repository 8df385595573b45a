"""Times launch settings of the triton-tuned backend beside eager, on the suite's timed shapes. Needs a GPU.

    python -m benchmarks.tune_kernels [--seconds 120] [--only OP,OP] [--compile] [GROUP ... | survey | neighbours]

A group tries other settings on a few shapes, beside the present ones. `survey` times the present settings on every
timed shape, and `neighbours` on a ragged shape near each. `mm:1` is that op's second shape, and `mm:1~` its neighbour.
With `--compile`, torch.compile is timed beside eager.

Settings are compiled side by side and timed one at a time, as CUDA graphs in the process itself. The figures are
for choosing between settings; published ones come from the referee.
"""

import argparse
import importlib
import multiprocessing
import os
import queue
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import torch

from benchmarks.compile_kernels import TUNED, ragged
from harness.backend import read_backend
from harness.backend.reference import reference_backend
from harness.ops import precision
from harness.ops.binding import bind, outputs_of
from harness.ops.calls import Call, overload
from harness.ops.loading import load_kernel
from harness.results import Track
from harness.suite.cases import Case, timed_cases
from harness.suite.index import load_suite
from harness.suite.values import draw

KERNELS = read_backend(TUNED).kernels
SLOTS, CALLS = 3, 24  # three sets of inputs do not fit in the L2 cache


class Shape(NamedTuple):
    op: str
    number: int
    neighbour: bool
    track: Track

    def case(self) -> Case:
        case = timed_cases(self.op, self.track, "cuda")[self.number]
        return ragged(case) if self.neighbour else case

    def __str__(self) -> str:
        return f"{self.op.removesuffix('.default')}:{self.number}{'~' * self.neighbour} {self.track}"


class Trial(NamedTuple):
    shape: Shape
    settings: dict[str, Any]  # by module.CONSTANT; the others stay as they are
    beside_compile: bool = False


class Outcome(NamedTuple):
    microseconds: float
    text: str


def full_name(op: str) -> str:
    return op if "." in op else f"{op}.default"


def grid(shapes: str, names: str, *values: Any, track: Track = "bf16") -> Iterator[Trial]:
    """Each of the `values` is for the one name, or a tuple for all of them."""
    for shape in shapes.split():
        op, _, number = shape.removesuffix("~").partition(":")
        for value in values:
            settings = dict(zip(names.split(), value if " " in names else [value], strict=True))
            yield Trial(Shape(full_name(op), int(number), shape.endswith("~"), track), settings)


def tiles(shapes: str, name: str, *choices: tuple[int, ...], track: Track = "bf16") -> Iterator[Trial]:
    """For a table of tiles with their speeds: each choice is left as the only one."""
    return grid(shapes, name, *({choice: 1.0} for choice in choices), track=track)


def by_head(shapes: str, name: str, size: int, *choices: tuple[Any, ...]) -> Iterator[Trial]:
    return grid(shapes, f"attending.{name}", *({size: choice} for choice in choices))


HALF = "persistent.HALF_TILES"
PAIRED = (128, 128, 64, 4, 3, 2)  # two on an SM, so that one multiplies while the other stores
# fmt: off
GROUPS: dict[str, list[Trial]] = {
    "products": [
        *grid("addmm:1 mm:2 mm:3 addmm:0 addmm:1~", "tiling.LAUNCHING", 1e6, 1e9),
        *tiles("mm:1", HALF, (128, 256, 64, 8, 4, 1), (128, 288, 64, 8, 4, 1), PAIRED),
        *tiles("addmm:0 addmm:1", HALF, (128, 256, 64, 8, 3, 1), (256, 128, 64, 8, 4, 1), (128, 128, 64, 4, 5, 1)),
        *tiles("_scaled_mm:2", "gemm.PROMOTED_TILES",
               (64, 128, 256, 4, 2, 2), (128, 128, 256, 8, 3, 1), (64, 128, 128, 4, 3, 2), track="fp8"),
    ],
    "convolutions": [
        *tiles("convolution:0 convolution:2 convolution_backward:0", HALF, (128, 256, 64, 8, 4, 1), PAIRED),
        *grid("convolution_backward:3", "conv_depthwise.THREADS", 3072, 6144),
    ],
    "attention": [
        *by_head("attention:1", "FORWARD_TILES", 128,
                 (128, 128, 8, 3, None, True), (64, 64, 4, 3, None, True), (64, 64, 4, 2, 168), (64, 128, 4, 1)),
        *by_head("attention:2", "FORWARD_TILES", 64, (64, 64, 4, 2, 128, True), (64, 64, 4, 3), (64, 64, 4, 4, 128)),
    ],
    "rows": [
        *grid("_softmax:2 native_layer_norm:0~", "rowwise.THREAD_ELEMENTS rowwise.RAGGED_WARPS", (32, 1), (8, 2)),
        *grid("native_layer_norm:1", "rowwise.TRANSPOSED_ROWS", 8),
    ],
    "reductions": [
        *grid("linalg_vector_norm:0 linalg_vector_norm:2 mean.dim:0 max.dim:0", "reduction.RAGGED_ROW_THREADS", 4, 16),
        *grid("sum.dim_IntList:1", "reduction.SHALLOW_TILE reduction.SHALLOW_WARPS", ((128, 4), 1)),
        *grid("sum.dim_IntList:0 linalg_vector_norm:1", "reduction.COLUMNS", 128),
        *grid("linalg_vector_norm:2~", "reduction.NARROW_ROWS", ((256, 16), 8, 4), ((256, 8), 4, 8), ((64, 16), 2, 16)),
        *grid("sum.dim_IntList:0~", "reduction.ODD_COLUMNS", ((64, 64), 8, 4), ((256, 16), 8, 6), ((128, 16), 2, 12)),
    ],
    "gathers": [
        *grid("reflection_pad1d_backward:0 reflection_pad1d_backward:1", "pointwise.THREAD_BYTES", 4, 8, 16),
        *grid("reflection_pad1d:0 constant_pad_nd:1 sub.Tensor:1 im2col:0 col2im:0 where.self:2 scatter_add:0 gather:0",
              "pointwise.THREAD_BYTES", 8, 16),
        *grid("clone:1 add.Tensor:2 slice_backward:2 lt.Tensor:0", "pointwise.TILE", 1024, 4096),
    ],
}
# fmt: on


def every_shape(neighbour: bool) -> list[Trial]:
    tracks: tuple[Track, ...] = ("bf16", "fp8")
    ops = [(op, track) for track in tracks for op in sorted(load_suite().timed(track) & KERNELS.keys())]
    numbers = ((op, track, n) for op, track in ops for n in range(len(timed_cases(op, track, "cuda"))))
    return [Trial(Shape(op, number, neighbour, track), {}) for op, track, number in numbers]


def trials_of(groups: list[str]) -> list[Trial]:
    """Shape by shape, and each with the present settings first."""
    by_shape: dict[Shape, list[Trial]] = {}
    for group in groups:
        for trial in GROUPS.get(group) or every_shape(group == "neighbours"):
            own = by_shape.setdefault(trial.shape, [Trial(trial.shape, {})])
            own += [trial] * (trial not in own)
    return [trial for own in by_shape.values() for trial in own]


def configure(trial: Trial, defaults: dict[str, Any]) -> Callable[..., Any]:
    """The trial's kernel, with its settings in force and every other at its default."""
    op = trial.shape.op
    kernel = load_kernel(TUNED, KERNELS[op].path, KERNELS[op].function)
    for name, value in (defaults | trial.settings).items():
        module, constant = importlib.import_module(name.partition(".")[0]), name.partition(".")[2]
        defaults.setdefault(name, getattr(module, constant))
        setattr(module, constant, value)
    for file in TUNED.glob("*.py"):  # the launchers remember plans that were made under other settings
        for name, value in vars(sys.modules[file.stem]).items() if file.stem in sys.modules else ():
            if name == "prepared":
                value.clear()
            elif hasattr(value, "cache_clear"):
                value.cache_clear()
    return bind(kernel.function, load_suite().ops[op])


@cache
def compiled_op(op: str) -> Callable[..., Any]:
    """As the board's reference has it."""
    backend, scope = reference_backend([op]), dict[str, Any]()
    exec(backend.files[backend.kernels[op].path], scope)
    return scope[backend.kernels[op].function]


def microseconds(function: Callable[..., Any], calls: list[Call]) -> float:
    graph, times = torch.cuda.CUDAGraph(), []
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        function(*calls[0].args, **calls[0].kwargs)
        torch.cuda.synchronize()
        graph.capture_begin()
        try:
            kept = [function(*call.args, **call.kwargs) for call in calls * (CALLS // SLOTS)]
        finally:
            graph.capture_end()
        for _ in range(3):
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            times.append(start.elapsed_time(end) * 1000 / len(kept))
    return float(min(times))


def compare(case: Case, kernel: Callable[..., Any]) -> tuple[float, int]:
    """The worst difference from eager, as a share of its output's largest value; and the bytes read and written."""
    outputs = []
    for function in kernel, overload(case.op):
        call = draw(case, b"tuning", "cuda")  # anew, since an op may write its arguments
        outputs.append(outputs_of(load_suite().ops[case.op], call, function(*call.args, **call.kwargs)))
    errors = [0.0]
    for got, expected in zip(*outputs, strict=True):
        if got is not None and expected is not None and expected.numel():
            got, expected = (it.float().nan_to_num(1e30, 0, 0) for it in (got, expected))
            errors.append(float((got - expected).abs().max() / expected.abs().max().clamp(min=1e-30)))
    return max(errors), sum(one.nbytes for one in [*call.tensors(), *Call([outputs[1]], {}).tensors()])


def measure(trial: Trial, kernel: Callable[..., Any], error: float, moved: int) -> Outcome:
    case = trial.shape.case()
    calls = [draw(case, os.urandom(8), "cuda") for _ in range(SLOTS)]
    ours = microseconds(kernel, calls)
    text = f"{ours:7.1f} us, {moved / ours / 1e6:.2f} TB/s, differs by {error:.0e}"
    if not trial.settings:
        eager = microseconds(overload(case.op), calls)
        text += f", eager {eager:.1f} us, {eager / ours:.3f}x"
    if trial.beside_compile:
        theirs = microseconds(compiled_op(case.op), calls)
        text += f", torch.compile {theirs:.1f} us, {theirs / ours:.3f}x"
    return Outcome(ours, text)


def work(trials: dict[int, Trial], deadline: float, compiled: Any, alone: Any, outcomes: Any) -> None:
    defaults: dict[str, Any] = {}
    compared: dict[int, tuple[float, int]] = {}

    def attempt(number: int) -> None:
        trial = trials[number]
        try:
            kernel = configure(trial, defaults)
            if number in compared:
                outcomes.put((number, measure(trial, kernel, *compared[number])))
            else:
                if trial.beside_compile:
                    call = draw(trial.shape.case(), b"tuning", "cuda")
                    compiled_op(trial.shape.op)(*call.args, **call.kwargs)
                compared[number] = compare(trial.shape.case(), kernel)
            torch.cuda.empty_cache()
        except Exception as error:  # such as a tile that does not fit in shared memory
            outcomes.put((number, Outcome(float("inf"), f"failed: {repr(error)[-200:]}")))

    for number in trials:
        if time.monotonic() < deadline:
            attempt(number)
    with suppress(threading.BrokenBarrierError):  # a worker that hangs or dies must not hold up the others
        compiled.wait(max(deadline - time.monotonic(), 0) + 10)
    with alone:
        for number in compared:
            attempt(number)


def run(trials: list[Trial], seconds: float) -> dict[int, Outcome]:
    started, count = time.monotonic(), min(os.cpu_count() or 1, 16)
    context = multiprocessing.get_context("fork")
    arriving, outcomes = context.Queue(), dict[int, Outcome]()
    shared = started + seconds * 0.6, context.Barrier(count), context.Lock(), arriving
    shares = [dict(list(enumerate(trials))[n::count]) for n in range(count)]
    workers = [context.Process(target=work, args=(share, *shared), daemon=True) for share in shares]
    for worker in workers:
        worker.start()
    while time.monotonic() < started + seconds and (any(it.is_alive() for it in workers) or not arriving.empty()):
        with suppress(queue.Empty):
            outcomes.update([arriving.get(timeout=0.2)])
    print(f"{len(outcomes)} of {len(trials)} trials in {time.monotonic() - started:.0f} s", file=sys.stderr)
    return outcomes


def report(trials: list[Trial], outcomes: dict[int, Outcome]) -> Iterator[str]:
    """For each shape the present settings, and then the others from the fastest."""
    missing = Outcome(float("inf"), "not reached")
    for shape, numbers in groupby(range(len(trials)), lambda number: trials[number].shape):
        (present, _), *others = ((outcomes.get(number, missing), trials[number].settings) for number in numbers)
        yield f"{shape}: {present.text.strip()}"
        for outcome, settings in sorted(others, key=lambda pair: pair[0].microseconds):
            yield f"    {outcome.text}, {', '.join(f'{name} = {value}' for name, value in settings.items())}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("groups", nargs="*", default=list(GROUPS), help=f"of {', '.join(GROUPS)}; default: all these")
    parser.add_argument("--seconds", type=float, default=120, help="the limit; 60%% of it may go on compiling")
    parser.add_argument("--only", type=lambda ops: set(map(full_name, ops.split(","))), metavar="OP,OP")
    parser.add_argument("--compile", action="store_true", help="time torch.compile too")
    options = parser.parse_args()
    if unknown := set(options.groups) - {*GROUPS, "survey", "neighbours"}:
        parser.error(f"no such group: {', '.join(unknown)}")
    trials = [trial for trial in trials_of(options.groups) if not options.only or trial.shape.op in options.only]
    trials = [trial._replace(beside_compile=options.compile and not trial.settings) for trial in trials]
    print(*report(trials, run(trials, options.seconds)), sep="\n")


if __name__ == "__main__":
    with precision.pinned(), torch.no_grad():
        main()
