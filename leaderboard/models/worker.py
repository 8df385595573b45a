from datetime import datetime, timedelta
from typing import TYPE_CHECKING, ClassVar, Self

from django.conf import settings
from django.db import models
from django.utils import timezone

from harness.errors import InputError
from harness.results import PROTOCOL_VERSION, Environment
from harness.suite.index import load_suite
from harness.worker.messages import Heartbeat
from leaderboard import text
from leaderboard.models.board import Board

if TYPE_CHECKING:
    from leaderboard.models.run import Run


def cutoff() -> datetime:
    """A worker or a batch that was last heard of before this is taken for lost."""
    return timezone.now() - timedelta(seconds=settings.WORKER_TIMEOUT_S)


class WorkerQuerySet(models.QuerySet["Worker"]):
    def alive(self) -> Self:
        return self.filter(last_seen__gte=cutoff(), trouble="")

    def boards(self) -> models.QuerySet[Board]:
        return Board.objects.filter(pk__in=self.alive().values("board"))

    def hear(self, beat: Heartbeat, sent: datetime) -> "Worker":
        """Raises InputError for a worker that must get no work."""
        board = beat.environment.board
        if (board.suite_hash, board.protocol_version) != (load_suite().hash, PROTOCOL_VERSION):
            raise InputError(
                f"it has suite {board.suite_hash[:12]} and protocol {board.protocol_version}, and the site has "
                f"{load_suite().hash[:12]} and {PROTOCOL_VERSION}: install the same version of opboard on both"
            )
        if settings.PUBLIC and not beat.environment.confined:
            raise InputError("a public site takes no unconfined workers")
        if self.alive().filter(name=beat.name, session__gt=beat.session).exists():
            raise InputError(f"a newer worker is also named {beat.name}: give each its own --name")
        fields = {
            "board": Board.objects.for_record(board),
            "session": beat.session,
            "environment": beat.environment.model_dump(mode="json"),
            "trouble": text.line(beat.trouble, 500),
            "last_seen": sent,
        }
        worker: Worker = self.update_or_create(name=beat.name, defaults=fields)[0]
        return worker


class Worker(models.Model):
    """One device. A worker that starts again under its name takes up its runs where it left them."""

    name = models.CharField(max_length=64, unique=True)
    board = models.ForeignKey(Board, models.CASCADE, related_name="workers")
    session = models.CharField(max_length=24)  # its present life, which names its RQ queue
    environment = models.JSONField(default=dict)
    trouble = models.TextField(blank=True)  # why it takes no work
    last_seen = models.DateTimeField(default=timezone.now)

    objects: ClassVar = WorkerQuerySet.as_manager()

    def __str__(self) -> str:
        return self.name

    @property
    def alive(self) -> bool:
        return self.last_seen >= cutoff() and not self.trouble

    @property
    def record(self) -> Environment:
        return Environment.model_validate(self.environment)

    @property
    def languages(self) -> list[str]:
        return list(self.environment.get("languages", ()))

    @property
    def confined(self) -> bool:
        return bool(self.environment.get("confined"))

    @property
    def current_run(self) -> "Run | None":
        attempt = self.attempts.filter(ended=None).exclude(batch="").select_related("run").first()
        return attempt.run if attempt else None
