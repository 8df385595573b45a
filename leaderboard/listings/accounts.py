"""Users and their tokens."""

from datetime import datetime

from pydantic import BaseModel

from leaderboard.listings.base import Listing
from leaderboard.models import User


class Profile(BaseModel):
    username: str
    joined: datetime
    staff: bool
    banned: bool
    ban_reason: str

    @classmethod
    def of(cls, user: User) -> "Profile":
        return cls(
            username=user.username,
            joined=user.date_joined,
            staff=user.is_staff,
            banned=not user.is_active,
            ban_reason=user.ban_reason,
        )


class Me(Profile):
    """With the seconds used in the last 24 hours, and the runs that are unfinished. Staff have no limits."""

    seconds: float
    seconds_limit: int | None
    runs: int
    runs_limit: int | None


class TokenRow(BaseModel):
    id: int
    name: str
    prefix: str
    created: datetime
    last_used: datetime | None


def tokens(user: User) -> Listing[TokenRow]:
    return Listing.query(TokenRow, user.tokens.order_by("-pk"))
