"""How often the rule refuses honest kernels, over far more draws than a run makes.

    python -m benchmarks.refusals [--seconds 120] [--ops A,B] [--tracks f32] [--backend DIR] [--kinds large]

It judges a backend in this process: by default triton-tuned, on the cases with special and extreme values. Those of
elementwise ops are made larger, so that rare values meet. Without a GPU, set TRITON_INTERPRET=1.
"""

import argparse
import copy
import itertools
import multiprocessing
import os
import time
from collections import Counter
from pathlib import Path

import torch

from benchmarks.compile_kernels import TUNED
from harness.backend import read_backend
from harness.compat.triton_interpreter import mend_interpreter
from harness.ops import precision
from harness.ops.binding import bind, outputs_of
from harness.ops.loading import load_kernel
from harness.suite.answers import Answer, Unsupported, policy
from harness.suite.cases import load_cases
from harness.suite.index import load_suite
from harness.suite.values import draw

ELEMENTS = 60_000  # the backend needs no other binary up to here
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"


def enlarged(case):
    case = copy.deepcopy(case)
    layouts = case.layouts()
    if not case.forward and all(one["shape"] == layouts[0]["shape"] and "stride" not in one for one in layouts):
        for one in layouts:
            one["shape"] = [ELEMENTS]
    return case


def judge(task):
    """Every case once, and then again until the time is up."""
    name, track, kernel, seconds, options = task
    op, deadline = load_suite().ops[name], time.monotonic() + seconds
    function = bind(load_kernel(options.backend, kernel.path, kernel.function).function, op)
    cases = [case for case in load_cases(name, track) if case.kind in options.kinds.split(",")]
    cases = [enlarged(case) if policy.is_elementwise(op) else case for case in cases]
    counts = Counter()
    for turn, case in enumerate(itertools.cycle(cases)):
        if turn >= len(cases) and time.monotonic() > deadline:
            break
        try:
            answer = Answer(op, call := draw(case, os.urandom(8), "cpu" if INTERPRETED else "cuda"))
        except Unsupported:
            continue
        call = call.map(torch.clone)  # some kernels write their arguments
        fault = answer.fault(outputs_of(op, call, function(*call.args, **call.kwargs)), INTERPRETED)
        counts.update(draws=1, elements=answer.call.tensors()[0].numel(), refused=bool(fault))
        if fault and counts["refused"] <= 3:
            print(f"  {name} {track} {case.id} ({case.describe()}): {fault}", flush=True)
    print(f"{name} {track}: {counts['refused']} of {counts['draws']} refused", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=120, help="shared out over the ops and tracks")
    parser.add_argument("--ops", help="by default all of the backend's")
    parser.add_argument("--backend", type=Path, default=TUNED)
    parser.add_argument("--kinds", default="special,scale", help="of cases")
    parser.add_argument("--tracks", default="bf16,f16,f32")
    options = parser.parse_args()
    if INTERPRETED:
        mend_interpreter()
    kernels = read_backend(options.backend).kernels
    ops = [load_suite().ops[name] for name in (options.ops.split(",") if options.ops else kernels)]
    pairs = [(op.name, track) for track in options.tracks.split(",") for op in ops if op.stem not in policy.EXACT]
    count = min(os.cpu_count(), 16, len(pairs))
    with multiprocessing.get_context("fork").Pool(count) as pool:
        tasks = [(op, track, kernels[op], options.seconds * count / len(pairs), options) for op, track in pairs]
        total = sum(pool.imap_unordered(judge, tasks), Counter())
    print(f"{len(pairs)} ops and tracks, {total['elements']:,} elements: ", end="")
    print(f"{total['refused']} of {total['draws']:,} draws refused")


if __name__ == "__main__":
    with precision.pinned(), torch.no_grad():
        main()
