"""How long the warm judge takes for a further small kernel, beside its first one, which includes starting up.

python benchmarks/warm_judge.py [--device cuda] [--languages triton,cuda]
"""

import argparse
import time

from harness.backend.starter import example
from harness.generate import Judge
from harness.suite.index import load_suite


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"])
    parser.add_argument("--languages", help="default: triton on a GPU, numpy on a CPU; later ones are judged once")
    options = parser.parse_args()

    started = time.perf_counter()
    with Judge(options.device) as judge:
        first, *others = (options.languages or ("triton" if judge.device == "cuda" else "numpy")).split(",")
        runs = [
            ("start-up and first kernel", first, ["bf16"], True),
            ("further kernel", first, ["bf16"], True),
            ("further kernel, not timed", first, ["bf16"], False),
            *[("further kernel", language, ["bf16"], True) for language in others],
            ("further kernel, every track", first, [], True),
        ]
        # Each is compiled anew: no cache is shared between two calls of the judge.
        for label, language, tracks, timing in runs:
            found = judge(example(load_suite().ops["relu.default"], language), "relu", tracks=tracks, timing=timing)
            seconds, started = time.perf_counter() - started, time.perf_counter()
            outcome = f"{found.verdict}, {found.total} cases" + (f", {found.speedup:.2f}x" if found.speedup else "")
            print(f"{label:28} {seconds:6.2f} s  {language} on {judge.device}: {outcome}", flush=True)
            if not found.verified:
                print(found.feedback, flush=True)


if __name__ == "__main__":
    main()
