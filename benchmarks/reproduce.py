"""How much of an artifact does `opboard reproduce` confirm here, and does it find an invented time?

    python -m benchmarks.reproduce RUN.zip [--sample N] [--tracks bf16] [--out NEW.zip]

One op's kernel times are cut, in a copy whose hashes and scores are all made to match. The command runs
once, on that copy. Its measurements are then also set against the true artifact, and against smaller inventions.
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from harness import scores
from harness.artifact import read_artifact, verify_artifact, write_artifact
from harness.artifact.compare import compare_runs
from harness.results import OpResult, Run, Timing

GAINS = (1.02, 1.05, 1.1, 1.25, 2.0)
FORGED_GAIN = {"cuda": 1.25, "cpu": 3}


def invent(run: Run, ops: set[str], gain: float) -> Run:
    def faster(timing: Timing) -> Timing:
        idle = scores.typical(timing.idle_rounds_us)
        rounds = tuple(idle + (took - idle) / gain for took in timing.kernel_rounds_us)
        return timing.model_copy(update={"kernel_rounds_us": rounds})

    def forged(result: OpResult) -> OpResult:
        return result.model_copy(update={"timings": tuple(map(faster, result.timings))}) if result.op in ops else result

    return run.model_copy(update={"results": tuple(map(forged, run.results))})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("artifact", type=Path)
    parser.add_argument("--sample", type=int, help="only this many of its timed ops, drawn with a fixed seed")
    parser.add_argument("--tracks", default="")
    parser.add_argument("--out", type=Path, help="keep the new run")
    given = parser.parse_args()
    artifact = read_artifact(given.artifact)
    run, device = artifact.run, artifact.run.environment.board.device_type
    wanted = [result for result in run.results if not given.tracks or result.track in given.tracks.split(",")]
    timed = sorted({result.op for result in wanted if scores.speedup(result, device)})
    random.Random(0).shuffle(timed)
    options = ["--ops", ",".join(timed[: given.sample])] if given.sample else []
    with tempfile.TemporaryDirectory() as folder:
        forgery, new = Path(folder, "forged.zip"), given.out or Path(folder, "new.zip")
        forgery.write_bytes(write_artifact(invent(run, {timed[0]}, FORGED_GAIN[device]), artifact.backend))
        print(f"verify finds {len(verify_artifact(forgery).problems)} problems in the forgery, which is unsigned")
        command = ["reproduce", str(forgery), "--json", "--out", str(new), "--tracks", given.tracks, *options]
        start = time.monotonic()
        done = subprocess.run([sys.executable, "-m", "harness", *command], stdout=subprocess.PIPE)
        if done.returncode > 1:
            sys.exit(done.returncode)
        measured = read_artifact(new).run
    print(f"reproduce took {time.monotonic() - start:.0f} s and exited with {done.returncode}")
    for row in json.loads(done.stdout)["results"]:
        if row["op"] == timed[0]:
            print(f"  invented {FORGED_GAIN[device]}x: {row['op']} {row['track']} {row['outcome']}: {row['why']}")

    rows = compare_runs(run, measured)
    ops, doubted = {row.op for row in rows}, {row.op for row in rows if row.outcome != "confirmed"}
    print(f"The true artifact, of {run.environment.board.device}, on {measured.environment.board.device}:")
    print(
        f"  {len(ops - doubted)} of {len(ops)} ops confirmed on every track; {dict(Counter(r.outcome for r in rows))}"
    )
    for row in rows:
        if row.outcome != "confirmed":
            print(f"  {row.op} {row.track} {row.outcome}: {row.why}")
    for gain in GAINS:
        claims = [row for row in compare_runs(invent(run, ops, gain), measured) if row.published_speedup]
        print(
            f"  every time invented, {gain}x: {sum(row.outcome == 'differs' for row in claims)} of {len(claims)} found"
        )


if __name__ == "__main__":
    main()
