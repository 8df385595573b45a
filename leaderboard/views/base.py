"""What the pages share."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from csp.constants import UNSAFE_INLINE
from csp.decorators import csp_update
from django.conf import settings
from django.http import Http404, HttpRequest
from django.http.response import HttpResponseBase
from django.shortcuts import render
from pydantic import BaseModel, Field, ValidationError

from harness.errors import InputError
from harness.results import Track
from leaderboard import exports
from leaderboard.listings.base import LAST_PAGE, Listing
from leaderboard.listings.boards import Scope
from leaderboard.models import User

Q = TypeVar("Q", bound=BaseModel)
PageNumber = Annotated[int, Field(ge=1, le=LAST_PAGE)]

# Plotly and the API's docs write their own styles into the page. Scripts stay as strict as everywhere else.
with_inline_styles: Callable[[Any], Any] = csp_update({"style-src": [UNSAFE_INLINE]})


class SignedIn(HttpRequest):
    user: User


class Paged(BaseModel):
    page: PageNumber = 1


class Scoped(Paged):
    board: str = ""
    track: Track | None = None

    def scope(self) -> Scope:
        return Scope.find(self.board, self.track)


def read_query(request: HttpRequest, shape: type[Q]) -> Q:
    try:
        return shape.model_validate({name: value for name, value in request.GET.items() if value})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"in the address, {first['loc'][0]}: {first['msg']}") from None


def show(request: HttpRequest, template: str, context: dict[str, Any], **tables: Listing[Any]) -> HttpResponseBase:
    """The page, or with `?download=TABLE.csv` or `.json` the whole of one of its tables."""
    if "download" not in request.GET:
        return render(request, template, {"site": site_url(request), **context})
    name, _, extension = request.GET["download"].rpartition(".")
    if name not in tables or extension not in ("csv", "json"):
        raise Http404(f"This page's tables are: {', '.join(tables)}. Each comes as .csv and .json.")
    table = tables[name]
    return exports.download(
        name, extension, exports.as_csv(table.row, table) if extension == "csv" else exports.as_json(table)
    )


def site_url(request: HttpRequest) -> str:
    return settings.SITE_URL or request.build_absolute_uri("/").rstrip("/")
