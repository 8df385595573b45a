"""Small kernels a minute through a warm `Judge`: many at once, beside a call for each, and its memory meanwhile.

python benchmarks/warm_judge.py [--device cuda] [--untimed 1000] [--timed 100] [--queue URL]
"""

import argparse
import itertools
import time
from collections import Counter

import psutil
import pynvml

from harness.backend.starter import example
from harness.generate import Judge, Proposal
from harness.suite.index import load_suite

NUMBERS = itertools.count()


def kernels(judge: Judge, count: int, timing: bool) -> list[Proposal]:
    """Each is compiled anew: the judge shares no cache between two kernels."""
    source = example(load_suite().ops["relu.default"], "triton" if judge.device == "cuda" else "numpy")
    return [Proposal(f"{source}# {next(NUMBERS)}\n", "relu", ["bf16"], timing) for _ in range(count)]


def memory(judge: Judge) -> str:
    """Between calls no runner is alive, so this is what the judge keeps."""
    own = psutil.Process()
    processes = own, *own.children(recursive=True)
    text = f"{sum(one.memory_info().rss for one in processes) >> 20} MB"
    if judge.device == "cuda":
        users = pynvml.nvmlDeviceGetComputeRunningProcesses(pynvml.nvmlDeviceGetHandleByIndex(0))
        pids = {one.pid for one in processes}
        text += f", {sum(user.usedGpuMemory for user in users if user.pid in pids) >> 20} MB of the GPU"
    return f"{text}, {own.num_fds()} files"


def measure(judge: Judge, label: str, count: int, at_once: int, timing: bool, local: bool) -> None:
    for done in range(0, count, at_once):
        started = time.perf_counter()
        found = judge.many(kernels(judge, min(at_once, count - done), timing))
        rate = 60 * len(found) / (time.perf_counter() - started)
        outcomes = Counter(one.verdict + " with no time" * (timing and not one.speedup) for one in found)
        speedups = sorted(one.speedup for one in found if one.speedup)
        spread = f", {speedups[0]:.3f}x to {speedups[-1]:.3f}x" if speedups else ""
        held = f"; {memory(judge)}" if local else ""
        print(f"{label:22} {done + len(found):5} {rate:6.1f} a minute  {dict(outcomes)}{spread}{held}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--queue", help="a Redis URL, to measure its workers")
    parser.add_argument("--untimed", type=int, default=192, help="kernels")
    parser.add_argument("--timed", type=int, default=64, help="kernels")
    parser.add_argument("--at-once", type=int, default=64)
    parser.add_argument("--alone", type=int, default=2, help="kernels for the baseline")
    options = parser.parse_args()

    started, local = time.perf_counter(), not options.queue
    with Judge(options.device, queue=options.queue) as judge:
        for label, count, timing in (("untimed", options.untimed, False), ("timed", options.timed, True)):
            if not count:
                continue
            (first,) = judge.many(kernels(judge, 1, timing))
            print(f"{first.device_name}: first {label} kernel, with start-up: {time.perf_counter() - started:.1f} s")
            measure(judge, f"{label}, one at a time", min(options.alone, count), 1, timing, local)
            measure(judge, f"{label}, together", count, options.at_once, timing, local)
            started = time.perf_counter()


if __name__ == "__main__":
    main()
