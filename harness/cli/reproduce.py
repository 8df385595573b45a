import json
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import FAILED
from harness.cli._text import printable
from harness.errors import HarnessError, InputError
from harness.results import TRACKS, Plan
from harness.suite.index import load_suite

if TYPE_CHECKING:
    from harness.artifact import Artifact
    from harness.artifact.compare import Comparison

STYLES = {"confirmed": "green", "differs": "bold red", "not comparable": "yellow"}


def command(
    path: Annotated[Path, typer.Argument(metavar="RUN.zip", help="An artifact.")],
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="Default: the artifact's, or the CPU if there is no GPU.")
    ] = None,
    ops: Annotated[str | None, typer.Option(help="Only these ops or families, with commas between.")] = None,
    tracks: Annotated[str | None, typer.Option(help="Only these tracks, with commas between.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="NEW.zip", help="Save the new run as an artifact.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run an artifact's source again on the same cases, confined, and set published against measured."""
    from harness.artifact import read_artifact, write_artifact
    from harness.artifact.compare import compare_runs
    from harness.runner import confine

    artifact = read_artifact(path)
    plan = narrow(artifact, ops, tracks)
    if artifact.backend.hash != artifact.run.backend_hash:
        raise InputError(f"the source in {path} is not the source that its run names")
    if out and (out.is_dir() or not out.parent.is_dir() or out.resolve() == path.resolve()):
        raise InputError(f"--out needs a new file in a folder that exists, not {out}")
    if not confine.available():
        raise HarnessError("an artifact's source is someone else's code, and this machine cannot confine it")

    import torch

    from harness.referee.referee import Referee

    device = device or (artifact.run.environment.board.device_type if torch.cuda.is_available() else "cpu")
    print(f"Running {len(plan.ops)} ops again on {device}...", file=sys.stderr)
    with Referee(device) as referee:
        measured = referee.evaluate(artifact.backend, plan)
    if out:
        out.write_bytes(write_artifact(measured, artifact.backend))
    rows = compare_runs(artifact.run, measured)
    counts = dict.fromkeys(STYLES, 0) | Counter(row.outcome for row in rows)
    devices = {"published_on": artifact.run.environment.board.device, "measured_on": measured.environment.board.device}
    if as_json:
        print(json.dumps({**devices, "counts": counts, "results": [row.model_dump() for row in rows]}))
    else:
        print_table(rows)
        print(printable("Published on {published_on}, measured on {measured_on}.".format(**devices)))
        print(", ".join(f"{outcome}: {count}" for outcome, count in counts.items()))
    if counts["differs"]:
        raise typer.Exit(FAILED)


def narrow(artifact: "Artifact", ops: str | None, tracks: str | None) -> Plan:
    """The published plan, secret and all, cut down to what was asked for and what the installed suite has."""
    plan = artifact.run.plan
    wanted = load_suite().select(filter(str.strip, ops.split(","))) if ops else plan.ops
    wanted_tracks = [track.strip() for track in tracks.split(",") if track.strip()] if tracks else plan.tracks
    if unknown := set(wanted_tracks) - set(TRACKS):
        raise InputError(f"there is no track named {min(unknown)!r}; the tracks are {', '.join(TRACKS)}")
    kept = {
        "ops": tuple(op for op in plan.ops if op in wanted and op in artifact.backend.kernels),
        "tracks": tuple(track for track in plan.tracks if track in wanted_tracks),
    }
    if not any(result.op in kept["ops"] and result.track in kept["tracks"] for result in artifact.run.results):
        raise InputError("the artifact has no result for these ops and tracks that the installed suite can judge")
    return plan.model_copy(update=kept)


def print_table(rows: list["Comparison"]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table("op", "track", "published", "measured", "outcome", "why", box=None)
    for row in rows:
        table.add_row(
            row.op,
            row.track,
            f"{row.published_speedup:.3f}x" if row.published_speedup else row.published_verdict,
            f"{row.measured_speedup:.3f}x" if row.measured_speedup else row.measured_verdict,
            Text(row.outcome, STYLES[row.outcome]),
            Text(printable(row.why)),
        )
    Console(width=None if sys.stdout.isatty() else 200).print(table)
