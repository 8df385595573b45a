import json
import shlex
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.backend import Backend
from harness.backend.derive import only_ops
from harness.cli import FAILED
from harness.cli._options import read_chosen, require_writable, split
from harness.cli._text import printable
from harness.errors import HarnessError, InputError
from harness.referee.plan import served
from leaderboard.cli.serve import LOCAL_FILE

if TYPE_CHECKING:
    from leaderboard.cli.client import Client, Json

INTERRUPTED = 130


def command(
    path: Annotated[Path | None, typer.Argument(help="A backend's folder or zip.")] = None,
    site: Annotated[
        str | None,
        typer.Option(metavar="URL", envvar="OPBOARD_SITE", help="Default: the one that `opboard serve` runs here."),
    ] = None,
    token: Annotated[str | None, typer.Option(envvar="OPBOARD_TOKEN", help="From your profile on the site.")] = None,
    ops: Annotated[str | None, typer.Option(metavar="A,B", help="Upload only these ops' kernels.")] = None,
    board: Annotated[str | None, typer.Option(help="A board's slug. Default: the site chooses.")] = None,
    name: Annotated[str | None, typer.Option(help="Default: backend.toml's, or the folder's.")] = None,
    licence: Annotated[str | None, typer.Option(help="Under which the source is published.")] = None,
    private: Annotated[bool, typer.Option("--private", help="Check only: not published, and not ranked.")] = False,
    run: Annotated[str | None, typer.Option(metavar="NAME", help="Which of several backends in PATH.")] = None,
    attach: Annotated[int | None, typer.Option(metavar="ID", help="Follow a run that was submitted before.")] = None,
    wait: Annotated[bool, typer.Option(help="Follow the run to its end.")] = True,
    out: Annotated[Path | None, typer.Option(metavar="RUN.zip", help="Save the signed artifact.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object, as `eval` does.")] = False,
) -> None:
    """Upload a backend to a site, follow its run, and print the results. Its source is published unless --private.

    To judge some tracks only, list them as `tracks` in backend.toml.
    """
    from leaderboard.cli.client import Client

    if (path is None) == (attach is None):
        raise InputError("give a backend's folder or zip, or --attach with the id of a run")
    if out and not wait:
        raise InputError("--out needs a run that is waited for; leave out --no-wait")
    require_writable(out)
    backend = read_chosen(path, run) if path else None
    client = Client(*locate(site, token))
    if backend:
        for problem in backend.problems:  # the site sees the clean files only
            print(printable(f"note: {problem}"), file=sys.stderr)
        if split(ops):
            backend = part_of(backend, split(ops))
        state = client.submit(backend, board=board, name=name or backend.name, licence=licence, private=private)
    else:
        state = client.get(f"/runs/{attach}")
    again = f"opboard submit --attach {state['id']}" + (f" --site {shlex.quote(site)}" if site else "")
    print(printable(f"Run {state['id']}: {state['url']}"), file=sys.stderr)
    if not wait:
        print(json.dumps(state) if as_json else f"Follow it with: {again}")
        return
    try:
        state = follow(client, state["id"])
        artifact = client.artifact(state["id"]) if state["status"] == "done" else None
    except KeyboardInterrupt:
        print(f"The run goes on. Follow it with: {again}", file=sys.stderr)
        raise typer.Exit(INTERRUPTED) from None
    except HarnessError as error:
        raise HarnessError(f"{error}\nThe run is not lost. Follow it with: {again}") from None
    report(state, artifact, path or Path(), out, as_json)


def part_of(backend: Backend, names: list[str]) -> Backend:
    """It gets a name of its own: under the backend's, it would replace the whole on the board."""
    part = only_ops(backend, [op for name in names for op in served(backend, name)])
    print(f"Uploading {len(part.kernels)} of {len(backend.kernels)} ops.", file=sys.stderr)
    return replace(part, name=f"{backend.name[:40]} ({textwrap.shorten(', '.join(names), 36, placeholder='...')})")


def locate(site: str | None, token: str | None) -> tuple[str, str | None]:
    """The local owner's token goes to the local site, and nowhere else."""
    if site and not site.startswith(("https://", "http://")):
        raise InputError(f"--site takes a URL that starts with https:// or http://, not {site!r}")
    token = token and token.strip()
    if site and token:
        return site, token
    from leaderboard.settings import DATA_DIR

    try:
        local = json.loads((DATA_DIR / LOCAL_FILE).read_text())
    except (OSError, ValueError):
        local = {}
    if not site and not local:
        raise InputError(f"give --site and --token: `opboard serve` has not run on {DATA_DIR} (set by OPBOARD_DATA)")
    if not site or site.rstrip("/").replace("//localhost:", "//127.0.0.1:") == local.get("site"):
        return local["site"], token or local["token"]
    return site, None


def follow(client: "Client", run_id: int) -> "Json":
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

    console = Console(stderr=True)
    columns = BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task, said = bar.add_task(""), ""
        for state in client.follow(run_id):
            place = f", number {state['position']} in line" if state.get("position") else ""
            words = printable(f"{state['status']}{place}" + (f": {state['reason']}" if state.get("reason") else ""))
            bar.update(task, description=words, completed=state["ops_done"], total=state["ops_total"])
            if not console.is_terminal and said != (said := f"{state['ops_done']}/{state['ops_total']} ops, {words}"):
                print(said, file=sys.stderr)
    return state


def report(state: "Json", artifact: bytes | None, path: Path, out: Path | None, as_json: bool) -> None:
    from harness.artifact import read_artifact
    from harness.artifact.references import best_of_pytorch
    from harness.cli import _figures, _json, _table

    if state["status"] == "failed":
        raise HarnessError(printable(f"run {state['id']} failed: {state['reason']}"))
    if artifact is None:
        print(printable(f"Run {state['id']} was {state['status']}."), file=sys.stderr)
        raise typer.Exit(FAILED)
    if out:
        out.write_bytes(artifact)
    run = read_artifact(artifact).run
    bests = best_of_pytorch(run.environment.board)
    if as_json:
        print(json.dumps({"id": state["id"], "url": state["url"], **_json.as_json(run, bests=bests)}))
    else:
        _table.print_run(run, str(path), bests=bests)
    if state.get("held") and state.get("second_run"):
        print(f"Its ops above 2x rank after run {state['second_run']:d} has measured them again.", file=sys.stderr)
    raise typer.Exit(_figures.exit_status(run))
