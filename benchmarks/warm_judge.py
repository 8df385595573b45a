"""How long the warm judge takes for a further small kernel, beside its first one, which includes starting up.

python benchmarks/warm_judge.py [--device cuda] [--language triton] [--kernels 2] [--tracks bf16]
"""

import argparse
import time

from harness.backend.starter import example
from harness.generate import Judge
from harness.suite.index import load_suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--language", help="default: triton on a GPU, numpy on a CPU")
    parser.add_argument("--kernels", type=int, default=2, help="how many after the first")
    parser.add_argument("--tracks", default="bf16")
    options = parser.parse_args()

    started = time.perf_counter()
    with Judge(options.device) as judge:
        language = options.language or ("triton" if judge.device == "cuda" else "numpy")
        relu = example(load_suite().ops["relu.default"], language)
        runs = [("start and first kernel", True), *[("further kernel", True)] * options.kernels]
        for number, (label, timing) in enumerate([*runs, ("further kernel, not timed", False)]):
            source = f"# Kernel {number}: no cache has seen it.\n{relu}"
            found = judge(source, "relu", tracks=options.tracks.split(","), timing=timing)
            seconds, started = time.perf_counter() - started, time.perf_counter()
            speedup = f", {found.speedup:.2f}x" if found.speedup else ""
            print(f"{label:26} {seconds:6.2f} s  {language}, {judge.device}: {found.verdict} on {found.total}{speedup}")
            if not found.verified:
                raise SystemExit(found.feedback)


if __name__ == "__main__":
    main()
