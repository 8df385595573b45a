from collections import Counter

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.views.decorators.http import require_safe

from harness import languages
from harness.suite.index import load_suite
from leaderboard import charts
from leaderboard.listings import ops
from leaderboard.listings.base import Listing
from leaderboard.listings.results import TimingRow
from leaderboard.views.base import PageNumber, Scoped, read_query, show, with_inline_styles

RANKED_A_PAGE, UNRANKED_A_PAGE, RECORDS_SHOWN = 25, 15, 100
LISTS = {"all": "All", "unbeaten": "Nobody has beaten eager", "unclaimed": "Unclaimed"}


class OpsQuery(Scoped, ops.OpFilter):
    pass


class OpQuery(Scoped):
    unranked_page: PageNumber = 1


@require_safe
def op_list(request: HttpRequest) -> HttpResponseBase:
    query = read_query(request, OpsQuery)
    scope = query.scope()
    lists = ops.op_lists(scope, query)
    context = {
        "scope": scope,
        "query": query,
        "page": lists[query.show].page(query.page),
        "lists": [(name, LISTS[name], len(listing.source)) for name, listing in lists.items()],
        "directions": ("forward", "backward"),
        "families": sorted({op.family for op in scope.suite.ops.values()}),
        "models": sorted({model for op in scope.suite.ops.values() for model in op.models}),
    }
    return show(request, "ops.html", context, ops=lists[query.show])


@require_safe
@with_inline_styles
def op(request: HttpRequest, name: str) -> HttpResponseBase:
    query = read_query(request, OpQuery)
    scope, op = ops.find(query.board, query.track, name)
    ranking, unranked, records = ops.ranking(scope, name), ops.unranked(scope, name), ops.records(scope, name)
    timings, cases, page = ops.shapes(scope, name), ops.cases(scope, op), ranking.page(query.page, RANKED_A_PAGE)
    shapes = list(dict.fromkeys(row.shape for row in timings))
    context = {
        "scope": scope,
        "op": ops.op_row(op, scope, ops.claims(scope, name).get(name)),
        "schema": op.signature,
        "relatives": [other for other in scope.suite.ops.values() if other.family == op.family and other is not op],
        "page": page,
        "scale": max([1, *(row.high or 0 for row in page.rows)]),
        "unranked": unranked.page(query.unranked_page, UNRANKED_A_PAGE),
        "shapes": [[row for row in timings if row.shape == shape] for shape in shapes],
        "timed_cases": [cases.make(item) for item in cases.source if item[1]],
        "kinds": Counter(case.kind for case, timed in cases.source if not timed).items(),
        "starters": [
            language
            for language in languages.every().values()
            if name in load_suite().ops and scope.device_type in language.devices
        ],
        "by_shape": charts.speedup_by_shape(timings, shapes),
        "over_time": charts.record_over_time(records.page(1, RECORDS_SHOWN).rows),
    }
    tables = {"ranking": ranking, "unranked": unranked, "shapes": Listing(TimingRow, timings), "records": records}
    return show(request, "op.html", context, **tables)  # type: ignore[arg-type]


@require_safe
def cases(request: HttpRequest, name: str) -> HttpResponseBase:
    query = read_query(request, Scoped)
    scope, op = ops.find(query.board, query.track, name)
    listing = ops.cases(scope, op)
    return show(
        request, "cases.html", {"scope": scope, "op": name, "page": listing.page(query.page, 200)}, cases=listing
    )
