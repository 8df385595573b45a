"""What goes into the zips that the site puts together: one kernel, the best of a board, and a whole board."""

import json
import re
import zlib
from collections.abc import Iterator
from itertools import groupby
from posixpath import basename, dirname
from typing import Any

from harness.backend import folder_name
from harness.backend.filetypes import LICENCE
from harness.backend.names import kernel_file
from harness.results import TRACKS
from leaderboard.exports import File, as_csv, as_json_lines
from leaderboard.listings import boards, runs
from leaderboard.listings.base import Listing
from leaderboard.listings.boards import Scope
from leaderboard.listings.results import ResultRow
from leaderboard.models import Board, Evidence, Kernel, Result, Run

REACHES_UP = re.compile(rb"from \.\.|\.\./|[\"']\.\.[\"']|\.parent\.parent|\.parents\[|dirname\([\w.]*dirname")
DATA_SET_README = """\
Every public run of one OpBoard board.

board.json              the device and versions that its runs share
suite.json              the ops that they were judged on
leaderboard/TRACK.csv   the ranking on each track
runs.jsonl              one line a run, with its owner and licence; `current` is false for an older version
results.jsonl           one line for each op and track of a run, with the figures that count
evidence/RUN.jsonl      every case's verdict and the raw timing rounds, as the referee reported them
kernels/RUN/            the source that ran, under the licence that runs.jsonl names

A run whose purpose is "second" repeats the ops of another that came out above 2x. Its results are in evidence/ only.
"""


def toml(settings: dict[str, Any], pins: dict[str, str]) -> bytes:
    def lines(table: dict[str, Any], quote: bool) -> str:
        dump = json.JSONEncoder(ensure_ascii=False).encode  # a JSON string or list is also a TOML one
        return "".join(f"{dump(key) if quote else key} = {dump(value)}\n" for key, value in table.items() if value)

    return f"{lines(settings, False)}\n[pins]\n{lines(pins, True)}".encode()


def credit(run: Run, site: str) -> str:
    backend = run.backend
    author = f", written by {backend.author}" if backend.author else ""
    where = site + run.get_absolute_url()
    return f"{backend.name}, uploaded by {run.owner.username}{author}. Licence: {backend.licence}. {where}"


def licence_files(paths: list[str]) -> list[str]:
    return [path for path in paths if LICENCE.fullmatch(basename(path))]


def kernel_files(run: Run, kernel: Kernel, site: str) -> list[File]:
    """A backend of one kernel."""
    backend = run.backend
    with backend.archive() as archive:
        files: list[File] = [(p, archive.read(p)) for p in {*kernel.paths, *licence_files(archive.namelist())}]
    stated = {"name": backend.name, "author": backend.author or run.owner.username, "licence": backend.licence}
    return [
        *sorted(files),
        ("backend.toml", toml(stated | {"model": backend.model}, {kernel.op: basename(kernel.path)})),
        ("README.md", f"{kernel.op} from {credit(run, site)}\n".encode()),
    ]


def place(kernel: Kernel, source: dict[str, bytes], files: dict[str, bytes], reserved: set[str]) -> bool:
    """Put a kernel in its overload's folder, among kernels from other backends. False if it cannot go among them.

    Helpers from outside its folder keep their paths if all of those are free. Otherwise they all move in beside the
    kernel, where an import finds them first, and they find each other.
    """
    home, folder = dirname(kernel.path), folder_name(kernel.op)
    own = [path for path in kernel.paths if path == kernel.path or (home and path.startswith(f"{home}/"))]
    outside = [path for path in kernel.paths if path not in own]
    clash = any(
        kernel_file(path) or path.partition("/")[0] in reserved or files.get(path, source[path]) != source[path]
        for path in outside
    )
    if clash and any(REACHES_UP.search(source[path]) for path in own):
        return False
    # A flat kernel's helpers stood beside it, and must go on doing so.
    prefix = f"{folder}/" if clash or not home else ""
    files |= {prefix + path: source[path] for path in outside}
    files |= {f"{folder}/{path.removeprefix(f'{home}/')}": source[path] for path in own}
    return True


def best_of_board(board: Board, scope: Scope, site: str) -> Iterator[File]:
    """A backend of each op's record holder."""
    holders = Result.objects.filter(holds__board=board, holds__track=scope.track)
    holders = holders.select_related("kernel", "evidence", "second__evidence").order_by("run", "op")
    files: dict[str, bytes] = {}
    reserved = {"backend.toml", "CREDITS.md", "evidence.json", "licences"}
    reserved |= {name for op in board.suite.ops for name in (folder_name(op), op.partition(".")[0])}
    pins, credits, evidence = {}, [], []
    for run_id, group in groupby(holders, lambda result: result.run_id):
        run = Run.objects.select_related("backend", "owner").get(pk=run_id)
        with run.backend.archive() as archive:
            source = {path: archive.read(path) for path in archive.namelist()}
        files |= {f"licences/{run.pk}/{path}": source[path] for path in licence_files(list(source))}
        for result in group:
            if not place(result.kernel, source, files, reserved):
                credits.append(f"- {result.op} is left out, since its helpers clash with others: {credit(run, site)}\n")
                continue
            pins[result.op] = basename(result.kernel.path)
            credits.append(f"- {result.op}, {result.speedup:.2f}x eager: {credit(run, site)}\n")
            evidence.append(evidence_of(result, run, board, site))
    settings = {"name": f"best of {board.device}", "author": "see CREDITS.md", "tracks": [scope.track]}
    heading = f"# The fastest verified kernel for each op on {board}, {scope.track}\n\n"
    yield from sorted(files.items())
    yield "backend.toml", toml(settings, pins)
    yield "CREDITS.md", (heading + "".join(sorted(credits))).encode()
    yield "evidence.json", json.dumps(evidence, indent=1).encode()


def evidence_of(result: Result, run: Run, board: Board, site: str) -> dict[str, Any]:
    return {
        "op": result.op,
        "run": run.pk,
        "url": site + run.get_absolute_url(),
        "backend": run.backend.name,
        "backend_hash": run.backend.hash,
        "owner": run.owner.username,
        "author": run.backend.author,
        "licence": run.backend.licence,
        "board": board.record.model_dump(),
        "speedup": {"value": result.speedup, "low": result.low, "high": result.high},
        "result": result.counted(board.kind).model_dump(mode="json", exclude_defaults=True),
    }


def data_set(board: Board) -> Iterator[File]:
    public = Run.objects.public().filter(board=board)
    results = Result.objects.filter(run__in=public.exclude(purpose="second")).order_by("run", "op", "track")
    yield "README.txt", DATA_SET_README.encode()
    yield "board.json", board.record.model_dump_json(indent=1).encode()
    yield "suite.json", board.suite.model_dump_json().encode()
    for track in TRACKS:
        yield f"leaderboard/{track}.csv", as_csv(boards.BackendRow, boards.leaderboard(Scope(board, track, [])))
    yield "runs.jsonl", as_json_lines(runs.run_list(public))
    yield "results.jsonl", as_json_lines(Listing.query(ResultRow, results))
    for pk in public.order_by("pk").values_list("pk", flat=True):
        # Asked again, because a large board takes a while and a run may be purged meanwhile.
        if run := public.select_related("backend").filter(pk=pk).first():
            packed = Evidence.objects.filter(result__run=run).order_by("pk").values_list("packed", flat=True)
            yield f"evidence/{pk}.jsonl", b"".join(zlib.decompress(record) + b"\n" for record in packed)
            if run.purpose != "second":
                with run.backend.archive() as archive:
                    yield from ((f"kernels/{pk}/{path}", archive.read(path)) for path in archive.namelist())
