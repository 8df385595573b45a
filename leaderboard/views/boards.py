from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.views.decorators.http import require_safe

from leaderboard import charts
from leaderboard.listings import boards
from leaderboard.listings.base import Listing
from leaderboard.views.base import Scoped, read_query, show, with_inline_styles


class BoardQuery(Scoped):
    sort: boards.Sort = "score"
    order: boards.Order = "desc"
    model: str = ""


@require_safe
@with_inline_styles
def leaderboard(request: HttpRequest) -> HttpResponseBase:
    query = read_query(request, BoardQuery)
    scope = query.scope()
    listing = boards.leaderboard(scope, query.sort, query.order, query.model)
    page = listing.page(query.page)
    rows = boards.with_eager(list(listing) if "download" in request.GET else page.rows, scope, query.sort, query.order)
    context = {
        "scope": scope,
        "query": query,
        "page": page,
        "rows": rows,
        "backends": scope.board.backends.get(scope.track, 0) if scope.board else 0,
        "timed_ops": len(scope.suite.timed(scope.track)),
        "models": boards.stated_models(scope),
        "has_best": scope.board and scope.board.op_standings.filter(track=scope.track, holder__isnull=False).exists(),
        "scatter": charts.coverage_against_speedup(page.rows),
        "curves": charts.fast_p_curves(page.rows),
    }
    return show(request, "leaderboard.html", context, leaderboard=Listing(boards.BackendRow, rows))
