"""Boards, and the backends that rank on one."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, lru_cache
from typing import Annotated, Any, Literal

from django.db.models import Exists, OuterRef, QuerySet
from django.http import Http404
from pydantic import BaseModel, BeforeValidator

from harness import scores
from harness.results import TRACKS, DeviceType, Track
from harness.suite.index import Suite, load_suite
from leaderboard.listings.base import From, IsReference, Listing, Order, lookups
from leaderboard.models import Board, Result, Standing, Worker
from leaderboard.models.board import op_sets
from leaderboard.reference import BoardReference, best_of_pytorch, geomean_over_best, references

Sort = Literal["score", "coverage", "pass_rate", "geomean", "over_best", "fast_1"]
Geomean = Annotated[float | None, BeforeValidator(lambda value: value or None)]  # a standing has 0 for none
RARE_TRACKS = {"fp8"}


def every_board() -> list[Board]:
    """The one that a visitor most likely wants comes first."""

    def appeal(board: Board) -> tuple[object, ...]:
        most = max(board.backends.values(), default=0)
        return (most > 0, board.kind == "cuda", board.is_current, board.suite_version, most, board.pk)

    return sorted(Board.objects.all(), key=appeal, reverse=True)


def offered_tracks(in_use: Collection[str | None]) -> list[Track]:
    """Not every card has fp8, so that track is offered only where it is in use."""
    return [track for track in TRACKS if track in in_use or track not in RARE_TRACKS]


def default_track(board: Board | None) -> Track:
    """The first with a verified kernel. An upload that does not load fails on every track, and says nothing of any."""
    if not board:
        return TRACKS[0]
    verified = set(board.op_standings.filter(verified__gt=0).values_list("track", flat=True).distinct())
    return min(TRACKS, key=lambda track: (track not in verified, not board.backends.get(track)))


@dataclass
class BoardScope:
    """A board, a track, and maybe a named set of ops. A new site has no board yet."""

    board: Board | None
    track: Track
    boards: list[Board]
    op_set: str = ""

    @classmethod
    def find(cls, slug: str | None, track: Track | None, op_set: str = "") -> "BoardScope":
        boards = every_board()
        board = next((board for board in boards if not slug or board.slug == slug), None)
        if slug and not board:
            raise Http404("There is no such board.")
        scope = cls(board, track or default_track(board), boards, op_set)
        if op_set:
            scope.suite.in_set(op_set)  # which refuses a set that the suite lacks
        return scope

    @cached_property
    def suite(self) -> Suite:
        return self.board.suite if self.board else load_suite()

    @property
    def chosen_ops(self) -> Suite:
        return op_sets(self.suite.hash)[self.op_set]

    @cached_property
    def reference(self) -> BoardReference | None:
        return references().get(self.board.slug) if self.board and self.board.reference_id else None

    @cached_property
    def best_of_pytorch(self) -> dict[str, scores.Speedup]:
        """Empty where the board has no reference, or none on this track."""
        return best_of_pytorch(self.reference, self.track)

    @property
    def parameters(self) -> dict[str, str]:
        """What links carry to the next page."""
        return {"board": self.board.slug if self.board else "", "track": self.track, "set": self.op_set}

    @property
    def device_type(self) -> DeviceType:
        return self.board.kind if self.board else "cuda"

    @property
    def tracks(self) -> list[Track]:
        return offered_tracks([self.track, *(name for name in TRACKS if self.board and self.board.backends.get(name))])

    @property
    def devices(self) -> list[Board]:
        """The first board of each device."""
        first: dict[str, Board] = {}
        for board in self.boards:
            first.setdefault(board.device, board)
        return list(first.values())

    @property
    def editions(self) -> list[Board]:
        return [board for board in self.boards if self.board and board.device == self.board.device]

    @property
    def successor(self) -> Board | None:
        """For an older board, the one that takes uploads for its device."""
        return next((board for board in self.editions if board.is_current), None)


class BoardRow(BaseModel):
    slug: str
    device: str
    device_type: str
    suite_version: int
    suite_hash: str
    protocol_version: int
    torch: str
    backends: dict[str, int]
    workers: int
    accepts_uploads: bool
    sets: list[str]
    older: bool  # of an earlier suite or protocol: it can be read, but gets no new runs


def board_rows() -> list[BoardRow]:
    workers = list(Worker.objects.all())
    return [
        BoardRow(
            **board.record.model_dump(exclude={"torch_minor"}),
            slug=board.slug,
            torch=board.torch_minor,
            backends=board.backends,
            workers=sum(worker.alive for worker in workers if worker.board_id == board.pk),
            sets=list(board.suite.sets),
            older=not board.is_current,
            accepts_uploads=board.is_current and any(worker.board_id == board.pk for worker in workers),
        )
        for board in every_board()
    ]


def by_threshold(shares: Any) -> Any:
    return dict(zip(map(str, scores.FAST_P), shares, strict=True)) if isinstance(shares, list) else shares


class Figures(BaseModel):
    """A backend on one track."""

    rank: int | None
    track: str
    score: float
    coverage: float
    pass_rate: float
    geomean: Geomean
    fast_1: float
    fast_p: Annotated[dict[str, float], BeforeValidator(by_threshold)]
    verified: int
    judged: int
    run: int | None = None
    over_best: Geomean = None  # over the best of PyTorch, on its ops that the reference has too

    @property
    def shown_rank(self) -> int | None:
        """Pages give no rank to a backend without a verified op."""
        return self.rank if self.verified else None


class BackendRow(Figures):
    """Eager's row has no run, and neither it nor the reference's has a rank."""

    backend: Annotated[str, From("run__backend__name")]
    slug: Annotated[str, From("run__backend__slug")] = ""
    owner: Annotated[str, From("run__owner__username")] = ""
    model: str = ""
    languages: Annotated[list[str], From("run__backend__languages")] = []
    older_versions: Annotated[int, From("run__older_versions")] = 0
    reference: IsReference = False
    shipped: Annotated[bool, From("run__shipped")] = False
    confined: Annotated[bool, From("run__confined")] = True
    finished: Annotated[datetime | None, From("run__finished")] = None
    awaits_second_run: bool = False  # ops above 2x earn nothing until then


def backend_rows(rows: QuerySet[Standing]) -> Listing[BackendRow]:
    held = Result.objects.filter(run=OuterRef("run"), track=OuterRef("track"), held=True, current=True)
    return Listing.query(BackendRow, rows.annotate(awaits_second_run=Exists(held)))


def standings(scope: BoardScope) -> QuerySet[Standing]:
    return Standing.objects.filter(board=scope.board, track=scope.track, op_set=scope.op_set, current=True)


def leaderboard(scope: BoardScope, sort: Sort = "score", order: Order = "desc", model: str = "") -> Listing[BackendRow]:
    rows = standings(scope).filter(model=model) if model else standings(scope)
    return backend_rows(rows.order_by(*((f"-{sort}", "pk") if order == "desc" else (sort, "-pk"))))


def stated_models(scope: BoardScope) -> list[str]:
    return list(
        standings(scope).filter(model__gt="").order_by("model").values_list("model", flat=True).distinct()[:200]
    )


def eager(scope: BoardScope) -> BackendRow:
    return eager_row(scope.suite.hash, scope.op_set, scope.track, scope.reference)


@lru_cache(maxsize=256)
def eager_row(suite_hash: str, op_set: str, track: Track, reference: BoardReference | None) -> BackendRow:
    suite = op_sets(suite_hash)[op_set]
    entries = [scores.Entry(op, "verified", 1, 1, 1.0) for op in suite.timed(track)]
    over_best = geomean_over_best(((op, 1.0) for op in suite.ops), best_of_pytorch(reference, track))
    standing = Standing(track=track, over_best=over_best).take(scores.summarise(entries, suite, track))
    return BackendRow(
        backend="PyTorch eager", **{name: getattr(standing, name) for name in lookups(Figures) if name != "run"}
    )


def reference_row(scope: BoardScope) -> BackendRow | None:
    if not scope.reference:
        return None
    standing = Standing.objects.filter(run=scope.reference.run, track=scope.track, op_set=scope.op_set)
    return next(iter(backend_rows(standing)), None)


def with_pytorch(rows: list[BackendRow], scope: BoardScope, sort: Sort, order: Order) -> list[BackendRow]:
    """With eager and the reference, which take no rank, each where its figure falls."""
    unranked = filter(None, (eager(scope), reference_row(scope)))
    return sorted([*unranked, *rows], key=lambda row: getattr(row, sort) or 0, reverse=order == "desc")


def leader(scope: BoardScope) -> BackendRow | None:
    return next(iter(leaderboard(scope).page(1, 1).rows), None)
