import json
import sys
import time
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from harness.cli import FAILED
from harness.cli._figures import spelt
from harness.cli._options import require_writable, split
from harness.cli._text import printable
from harness.compat.host import require_linux
from harness.errors import HarnessError, InputError
from harness.results import DeviceType, OpResult, Plan, Run

if TYPE_CHECKING:
    from harness.artifact.compare import Comparison
    from harness.backend import Backend

STYLES = {"confirmed": "green", "differs": "bold red", "not comparable": "yellow"}


def command(
    path: Annotated[Path, typer.Argument(metavar="RUN.zip", help="An artifact.")],
    device: Annotated[
        Literal["cpu", "cuda"] | None, typer.Option(help="Default: the artifact's, or the CPU if there is no GPU.")
    ] = None,
    ops: Annotated[str | None, typer.Option(help="Only these ops or families, with commas between.")] = None,
    tracks: Annotated[str | None, typer.Option(help="Only these tracks, with commas between.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="NEW.zip", help="Save the new run as an artifact.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Also fail if anything is left unconfirmed.")] = False,
    allow_unconfined: Annotated[
        bool, typer.Option("--allow-unconfined", help="Run even where the source cannot be confined. Read it first.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Run an artifact's source again on the same cases, confined, and set published against measured.

    Exits with 1 if a result differs from the published one.
    """
    from harness.artifact import read_artifact, write_artifact
    from harness.artifact.compare import compare_runs
    from harness.artifact.replan import plan_again

    artifact = read_artifact(path)
    plan, left_out = plan_again(artifact, split(ops), split(tracks))
    if artifact.backend.hash != artifact.run.backend_hash:
        raise InputError(f"the source in {path} is not the source that its run names")
    if out and out.resolve() == path.resolve():
        raise InputError(f"--out would overwrite {path}; name a new file")
    require_writable(out)
    require_confinement(allow_unconfined)

    on_cpu = artifact.run.environment.board.device_type == "cpu"
    measured = run_again(artifact.backend, plan, device or ("cpu" if on_cpu else None))
    if out:
        out.write_bytes(write_artifact(measured, artifact.backend))
    rows = compare_runs(artifact.run, measured) + left_out
    (print_json if as_json else print_text)(rows, artifact.run, measured)
    if any(row.outcome == "differs" or (strict and row.unconfirmed) for row in rows):
        raise typer.Exit(FAILED)


def require_confinement(allow_unconfined: bool) -> None:
    require_linux()
    from harness.sandbox import confine

    if not (why := confine.why_unavailable()):
        return
    if not allow_unconfined:
        raise HarnessError(
            f"an artifact's source is someone else's code, and this machine cannot confine it: {why}. "
            "If you have read the source and trust it, give --allow-unconfined."
        )
    print(f"warning: the source runs unconfined, with all your rights: {why}", file=sys.stderr)


def run_again(backend: "Backend", plan: Plan, device: DeviceType | None) -> Run:
    from harness.cli.eval import start_referee
    from harness.sandbox.limits import Limits

    started, clock = datetime.now(UTC), time.monotonic()
    results: list[OpResult] = []
    with start_referee(device, Limits()) as referee:
        print(f"Running it again on {referee.environment.board.device}...", file=sys.stderr)
        for done, found in enumerate(referee.judge(backend, plan), 1):
            results += found
            print(f"{done}/{len(plan.ops)} {found[0].op if found else ''}", file=sys.stderr)
        return referee.conclude(backend, plan, results, started, time.monotonic() - clock)


def print_json(rows: list["Comparison"], published: Run, measured: Run) -> None:
    from harness.artifact.conclusion import geomeans, install_command, sentence

    report = {
        "published_on": published.environment.board.device,
        "measured_on": measured.environment.board.device,
        "confined": measured.environment.confined,
        "counts": dict.fromkeys(STYLES, 0) | Counter(row.outcome for row in rows),
        "results": [row.model_dump() for row in rows],
        "geomeans": {track: both.model_dump() for track, both in geomeans(rows).items()},
        "all_confirmed": not any(row.unconfirmed for row in rows),
        "conclusion": sentence(rows, published.environment, measured.environment),
        "install": install_command(published.environment),
    }
    print(json.dumps(report))


def print_text(rows: list["Comparison"], published: Run, measured: Run) -> None:
    from harness.artifact.conclusion import geomeans, install_command, sentence

    then, now = published.environment, measured.environment
    print_table(rows)
    lines = [f"Published on {then.board.device}, measured on {now.board.device}."]
    if measured.plan.shapes is not None:
        lines.append("Both were timed on the artifact's own shapes, not the suite's.")
    for track, both in geomeans(rows).items():
        speedups = f"published {both.published:.3f}x, measured {both.measured:.3f}x"
        lines.append(f"Geomean speedup on {track}, over {both.ops} op{'s' * (both.ops > 1)}: {speedups}.")
    lines.append(sentence(rows, then, now))
    if install := install_command(then):
        lines += [f"It was published with Python {then.python}. To get its packages:", f"  {install}"]
    print("\n".join(map(printable, lines)))


def print_table(rows: list["Comparison"]) -> None:
    from rich.table import Table
    from rich.text import Text

    from harness.cli._table import table_console

    table = Table("op", "track", "published", "measured", "outcome", "why", box=None)
    for row in rows:
        partly = row.confirmed and row.unconfirmed and row.outcome != "differs"
        table.add_row(
            Text(printable(row.op)),
            row.track,
            f"{row.published_speedup:.3f}x" if row.published_speedup else spelt(row.published_verdict),
            f"{row.measured_speedup:.3f}x" if row.measured_speedup else spelt(row.measured_verdict or ""),
            Text(f"{', '.join(row.confirmed)} confirmed" if partly else row.outcome, STYLES[row.outcome]),
            Text(printable(row.why)),
        )
    table_console().print(table)
