"""Refusals that hold for every route."""

from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from harness.backend import MAX_ZIPPED
from harness.errors import HarnessError, InputError
from leaderboard.views.errors import refusal, refused

FORM_FIELDS = 1 << 16  # room beside the zip
MOST_DRAINED = 10 * MAX_ZIPPED


class Refusals:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        if "\0" in request.path or "%00" in request.META.get("QUERY_STRING", ""):
            return refusal(request, 400, "the address holds a NUL character")  # PostgreSQL cannot look one up
        length = request.META.get("CONTENT_LENGTH") or ""
        if length.isdecimal() and int(length) > MAX_ZIPPED + FORM_FIELDS:
            # A client that is cut off while it sends shows a broken connection in place of this answer.
            while int(length) <= MOST_DRAINED and request.read(1 << 20):
                pass
            return refusal(request, 413, f"the upload is over the limit of {MAX_ZIPPED // 10**6} MB zipped")
        return self.get_response(request)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponse | None:
        return refused(request, error) if isinstance(error, InputError | HarnessError) else None
