"""Pages about the site itself."""

from django.db import DatabaseError, connection
from django.http import HttpRequest, JsonResponse
from django.http.response import HttpResponseBase
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from leaderboard import queue
from leaderboard.listings import progress
from leaderboard.listings.base import Listing
from leaderboard.listings.method import current
from leaderboard.views.base import show


@require_safe
def status(request: HttpRequest) -> HttpResponseBase:
    now = progress.site_status()
    workers, queues = Listing(progress.WorkerRow, now.workers), Listing(progress.QueueRow, now.queues)
    return show(request, "status.html", {"status": now}, workers=workers, queues=queues)


@require_safe
def method(request: HttpRequest) -> HttpResponseBase:
    return show(request, "method.html", {"method": current()})


@require_safe
@never_cache
def health(request: HttpRequest) -> JsonResponse:
    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT 1")
        parts = {"database": True, **queue.health()}
    except DatabaseError:
        parts = {"database": False}
    return JsonResponse({"ok": all(parts.values()), **parts}, status=200 if all(parts.values()) else 503)
