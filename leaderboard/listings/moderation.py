"""What staff see."""

from datetime import datetime
from typing import Annotated

from pydantic import BaseModel

from leaderboard.listings.base import From, Listing
from leaderboard.models import Action, Report, User


class ReportRow(BaseModel):
    id: int
    run: int
    backend: Annotated[str, From("run__backend__name")]
    op: str
    reporter: Annotated[str, From("reporter__username")]
    reason: str
    created: datetime


class ActionRow(BaseModel):
    created: datetime
    actor: Annotated[str, From("actor__username")]
    verb: str
    run: int | None
    user: Annotated[str | None, From("user__username")]
    reason: str


def open_reports(reader: User) -> Listing[ReportRow]:
    reader.require_staff()
    return Listing.query(ReportRow, Report.objects.filter(closed=False).order_by("pk"))


def actions(reader: User) -> Listing[ActionRow]:
    reader.require_staff()
    return Listing.query(ActionRow, Action.objects.order_by("-pk"))
