import zlib
from collections import Counter
from typing import Any

from django.http import Http404, HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.views.decorators.http import require_safe
from django.views.decorators.vary import vary_on_headers
from django_htmx.http import HttpResponseClientRefresh

from harness import scores
from harness.results import TRACKS, Track
from leaderboard import charts, highlight
from leaderboard.listings import progress, runs
from leaderboard.listings.base import Listing, Page
from leaderboard.listings.boards import Figures
from leaderboard.listings.results import FailureRow, ResultRow, TimingRow, failure_rows, measured_rows
from leaderboard.models import Run
from leaderboard.views.base import Paged, read_query, show, with_inline_styles

OPS_A_PAGE, FAILURES_SHOWN, NEAR_MISSES_SHOWN, RUNS_OFFERED = 40, 8, 20, 50


class RunsQuery(Paged):
    owner: str = ""


class CompareQuery(Paged):
    a: int | None = None
    b: int | None = None
    track: Track | None = None
    op: str = ""


@require_safe
def run_list(request: HttpRequest) -> HttpResponseBase:
    query = read_query(request, RunsQuery)
    listing = runs.public_runs(owner=query.owner)
    return show(request, "runs.html", {"page": listing.page(query.page)}, runs=listing)


def verdict_grid(run: Run, number: int) -> Page[Any]:
    """A row for each op, judged or not, with a cell for each track."""
    ops = run.ops[(number - 1) * OPS_A_PAGE : number * OPS_A_PAGE]
    judged: dict[str, dict[str, ResultRow]] = {op: {} for op in ops}
    for row in runs.results(run, op__in=ops):
        judged[row.op][row.track] = row
    grid = [
        (op, next(iter(cells.values()), None), [cells.get(track) for track in run.tracks])
        for op, cells in judged.items()
    ]
    return Page(grid, number, len(run.ops) > number * OPS_A_PAGE)


@require_safe
@with_inline_styles
@vary_on_headers("HX-Request", "X-Seen")
def run(request: HttpRequest, pk: int) -> HttpResponseBase:
    run = runs.readable_run(request.user, pk)
    if request.headers.get("HX-Request") and not run.is_active:
        return HttpResponseClientRefresh()
    now = progress.of(run)
    seen = str(zlib.crc32(f"{run.status} {now!r}".encode()))
    if request.headers.get("X-Seen") == seen:  # nothing new, so the reader keeps their selection and scroll position
        return HttpResponse(status=204)
    figures, near_misses = runs.figures(run), runs.near_misses(run)
    failing = [result.counted(run.board.kind) for result in runs.failing(run)[:FAILURES_SHOWN]]
    context = {
        "run": run,
        "progress": now,
        "seen": seen,
        "figures": figures,
        "verdicts": Counter(run.results.values_list("verdict", flat=True)).most_common(),
        "page": verdict_grid(run, read_query(request, Paged).page),
        "near_misses": near_misses.page(1, NEAR_MISSES_SHOWN),
        "failing": [(record, failure_rows(record)[:2]) for record in failing],
        "history": progress.history(run, request.user),
        "manages": run.managed_by(request.user),
        "attempts": None if run.is_active else charts.correct_by_attempt(run.backend.correct_by_attempt),
    }
    tables: dict[str, Listing[Any]] = {
        "scores": Listing(Figures, figures),
        "results": runs.results(run),
        "near-misses": near_misses,
    }
    return show(request, "run.html", context, **tables)


@require_safe
def result(request: HttpRequest, pk: int, op: str, track: str) -> HttpResponseBase:
    run = runs.readable_source(request.user, pk)
    result, device = runs.find_result(run, op, track), run.board.kind
    record, file = result.counted(device), runs.source_file(run, result.kernel.path)
    timings = measured_rows(result, device, run.backend.name)
    failures = Listing(FailureRow, failure_rows(record))
    tracks = set(run.results.filter(op=op).values_list("track", flat=True))
    context = {
        "run": run,
        "result": result,
        "record": record,
        "measured": [(one.run_id, scores.speedup(one.record, device)) for one in result.measurements],
        "original": result.kernel.copy_of,
        "tracks": [name for name in TRACKS if name in tracks],
        "timings": timings,
        "page": failures.page(read_query(request, Paged).page, 25),
        "file": file,
        "code": highlight.code(file.path, file.text),
    }
    return show(request, "result.html", context, timings=Listing(TimingRow, timings), failures=failures)


@require_safe
def source(request: HttpRequest, pk: int, path: str = "") -> HttpResponseBase:
    run = runs.readable_source(request.user, pk)
    if not path:
        files = Listing(runs.FileRow, runs.files(run))
        page = files.page(read_query(request, Paged).page, 200)
        return show(request, "files.html", {"run": run, "page": page}, files=files)
    file = runs.source_file(run, path)
    kernels = list(
        run.backend.kernels.filter(path=path).select_related("copy_of__owner", "copy_of__backend").order_by("op")
    )
    context = {
        "run": run,
        "file": file,
        "code": highlight.code(path, file.text),
        "kernels": kernels,
        "original": kernels[0].copy_of if kernels else None,
    }
    return show(request, "source.html", context)


@require_safe
def compare(request: HttpRequest) -> HttpResponseBase:
    query = read_query(request, CompareQuery)
    a, b = (runs.readable_source(request.user, pk) if pk is not None else None for pk in (query.a, query.b))
    given = [run for run in (a, b) if run]
    ranked = Run.objects.ranked().filter(board=given[0].board) if given else Run.objects.ranked()
    offered = runs.run_list(ranked).page(1, RUNS_OFFERED).rows
    extra = runs.run_list(Run.objects.filter(pk__in={run.pk for run in given} - {row.id for row in offered}))
    context: dict[str, Any] = {
        "a": a,
        "b": b,
        "choices": [*extra, *offered],
        "pickers": [("a", query.a), ("b", query.b)],
    }
    if not (a and b):
        return show(request, "compare.html", context)
    figures = [{row.track: row for row in runs.figures(run)} for run in (a, b)]
    track = query.track or runs.shared_track(a, b)
    listing = runs.comparison(a, b, track)
    context |= {
        "track": track,
        "sides": [(name, run, side.get(track)) for name, run, side in zip("AB", given, figures, strict=True)],
        "page": listing.page(query.page),
        "op": query.op,
    }
    if query.op:
        if query.op not in a.ops + b.ops:
            raise Http404("Neither backend has a kernel for that op.")
        context["diff"] = highlight.kernel_diff(a, b, query.op)
    return show(request, "compare.html", context, comparison=listing)
