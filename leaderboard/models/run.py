import contextlib
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any, ClassVar, Self

from django.db import models, transaction
from django.urls import reverse
from django.utils import timezone

from harness import scores
from harness.backend import Backend as Source
from harness.errors import InputError
from harness.results import TRACKS, Environment, OpResult
from harness.results import Run as RunRecord
from harness.suite.index import Suite
from leaderboard import ranking, text
from leaderboard.models.backend import Backend, save_zip
from leaderboard.models.board import Board
from leaderboard.models.result import Evidence, Result
from leaderboard.models.standing import Standing
from leaderboard.models.user import User

ACTIVE = ("queued", "running")
STATUSES = (*ACTIVE, "done", "failed", "cancelled")


class RunQuerySet(models.QuerySet["Run"]):
    def public(self) -> Self:
        """The one rule. A run that this leaves out is in no ranking, chart, badge, export or list."""
        return self.filter(status="done", private=False, withdrawn=False, disqualified="", owner__is_active=True)

    def ranked(self) -> Self:
        """The latest public run of each backend on each board."""
        return self.public().filter(current=True)

    def active(self) -> Self:
        return self.filter(status__in=ACTIVE)

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """Wrap whatever may change which of these runs are public. Rankings follow in the same transaction."""
        with transaction.atomic():
            boards = Board.objects.filter(pk__in=self.values("board")).order_by("pk")
            locked = list(boards.select_for_update(no_key=True))
            yield
            ranking.refresh(locked, self, Run.objects.public())

    def submit(
        self, owner: User, board: Board, source: Source, licence: str, name: str = "", private: bool = False
    ) -> "Run":
        with transaction.atomic():
            # The lock makes uploads that arrive together count against each other.
            User.objects.select_for_update(no_key=True).get(pk=owner.pk).check_quota()
            if barred := owner.runs.filter(backend__hash=source.hash).exclude(disqualified="").first():
                raise InputError(f"this source was disqualified in run {barred.pk}: {barred.disqualified}")
            return self.create(
                owner=owner,
                board=board,
                backend=Backend.objects.store(owner.pk, source, name or source.name, licence),
                private=private,
                ops=list(source.kernels),
                tracks=list(source.meta.tracks or TRACKS),
            )

    def import_artifact(
        self, record: RunRecord, source: Source, artifact: bytes, shipped: bool = False, suite: Suite | None = None
    ) -> "Run":
        """For operators only. A later artifact that covers the ops held above 2x is their second run."""
        if record.plan.case or record.plan.shapes:
            raise InputError("a run of one case, or on shapes of its own, cannot rank")
        with transaction.atomic():
            if known := self.filter(secret=record.plan.secret).first():
                return known
            owner, board = User.objects.project(), Board.objects.for_record(record.environment.board, suite)
            earlier = owner.runs.filter(board=board, backend__hash=source.hash, purpose="import").last()
            held = set(earlier.results.filter(held=True).values_list("op", "track")) if earlier else set()
            first = earlier if held and held <= {(result.op, result.track) for result in record.results} else None
            licence = source.meta.licence or "not stated"
            backend = first.backend if first else Backend.objects.store(owner.pk, source, record.backend_name, licence)
            Backend.objects.filter(pk=backend.pk, runs=None).update(uploaded=record.started)
            run = self.create(
                owner=owner,
                board=board,
                backend=backend,
                purpose="second" if first else "import",
                parent=first,
                shipped=shipped,
                created=record.started,
                ops=list(record.plan.ops),
                tracks=list(record.plan.tracks),
            )
            run.publish(record, artifact, finished=record.started)
            return run


class Run(models.Model):
    """One evaluation of one backend. Its status says how far it got; only its results have verdicts."""

    owner = models.ForeignKey(User, models.PROTECT, related_name="runs")
    board = models.ForeignKey(Board, models.PROTECT, related_name="runs")
    backend = models.ForeignKey(Backend, models.PROTECT, related_name="runs")
    # "upload", "import", "again" (asked for by staff) or "second" (of its parent's ops above 2x).
    purpose = models.CharField(max_length=10, default="upload")
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="children")
    private = models.BooleanField(default=False)
    background = models.BooleanField(default=False)  # goes behind uploads
    shipped = models.BooleanField(default=False)

    status = models.CharField(max_length=10, choices=[(name, name.title()) for name in STATUSES], default="queued")
    reason = models.TextField(blank=True)  # why it failed, or why it waits
    created = models.DateTimeField(default=timezone.now)
    started = models.DateTimeField(null=True)
    finished = models.DateTimeField(null=True)
    seconds = models.FloatField(default=0)
    last_active = models.DateTimeField(default=timezone.now)  # its seconds count for a day from then

    withdrawn = models.BooleanField(default=False)
    disqualified = models.TextField(blank=True)  # the public reason
    # Kept by `ranking`.
    current = models.BooleanField(default=False)
    older_versions = models.PositiveIntegerField(default=0)

    confined = models.BooleanField(default=True)
    secret = models.CharField(max_length=64, blank=True, db_index=True)  # known once it is published
    artifact = models.FileField(blank=True)
    tracks = models.JSONField(default=list)
    ops = models.JSONField(default=list)
    environment = models.JSONField(null=True)

    objects: ClassVar = RunQuerySet.as_manager()

    class Meta:
        indexes = (models.Index(fields=["status", "id"], name="run_by_status"),)

    def get_absolute_url(self) -> str:
        return reverse("run", args=[self.pk])

    @property
    def is_active(self) -> bool:
        return self.status in ACTIVE

    @property
    def purged(self) -> bool:
        return not self.backend.source

    def managed_by(self, user: Any) -> bool:
        return bool(user.is_staff or user.pk == self.owner_id)

    def readable_by(self, user: Any) -> bool:
        """Wider than `public`: whoever has the link can follow a run, or read why it was disqualified."""
        return self.managed_by(user) or not (self.private or self.withdrawn or not self.owner.is_active)

    # While it is judged

    def start(self, environment: Environment | None = None) -> bool:
        known = {"environment": plain(environment), "confined": environment.confined} if environment else {}
        return self._move(status="running", reason="", started=self.started or timezone.now(), **known)

    def charge(self, seconds: float) -> None:
        self._row().update(seconds=models.F("seconds") + seconds, last_active=timezone.now())

    def add_results(self, records: Iterable[OpResult]) -> bool:
        """Results as they arrive. One that is already here is ignored."""
        with transaction.atomic():
            if not self._move():
                return False
            self._store(records)
            return True

    def clear_results(self) -> None:
        self.results.filter(run__status__in=ACTIVE).delete()

    def records(self) -> list[OpResult]:
        return [row.record for row in Evidence.objects.filter(result__run=self).order_by("pk")]

    def pending_ops(self) -> list[str]:
        judged = set(self.results.values_list("op", flat=True))
        return [op for op in self.ops if op not in judged]

    def fail(self, reason: str) -> bool:
        """Our fault, so it costs no quota."""
        return self._move(status="failed", reason=text.line(reason, 2000), finished=timezone.now())

    def cancel(self) -> bool:
        return self._move(status="cancelled", reason="", finished=timezone.now())

    def publish(self, record: RunRecord, artifact: bytes, finished: datetime | None = None) -> bool:
        """False, with nothing changed, if the run has already ended."""
        if (record.backend_hash, record.environment.board) != (self.backend.hash, self.board.record):
            raise InputError("these results are for another source or another board")
        with self._row().changing():
            if not self._move(
                status="done",
                reason="",
                started=self.started or record.started,
                finished=finished or timezone.now(),
                seconds=self.seconds or record.seconds,
                secret=record.plan.secret,
                environment=plain(record.environment),
                confined=record.environment.confined,
            ):
                return False
            self.results.all().delete()
            self._store(record.results)
            if self.purpose == "second" and self.parent:
                self.parent._settle(self)
            else:
                self._summarise()
                if self.purpose != "import":
                    self.run_held_ops()
            save_zip(self.artifact, "artifacts", artifact)
            self.save(update_fields=["artifact"])
        return True

    # Afterwards

    def again(self, board: Board | None = None, background: bool = False) -> "Run":
        """A new run of the same backend. This one stays, as history."""
        if self.purged:
            raise InputError("its source was purged")
        if self.purpose == "second" and self.parent:
            return self.parent.run_held_ops() or self.parent.again(board, background)
        board = board or self.board
        ops = [op for op in self.backend.kernels.order_by("pk").values_list("op", flat=True) if op in board.suite.ops]
        return self._child(purpose="again", board=board, background=background, ops=ops, tracks=self.tracks)

    def run_held_ops(self) -> "Run | None":
        held = list(self.results.filter(held=True).order_by("pk").values_list("op", "track"))
        if not held or self.status != "done":
            return None
        ops, tracks = (list(dict.fromkeys(column)) for column in zip(*held, strict=True))
        waiting = self.children.filter(purpose="second", status__in=ACTIVE).first()
        return waiting or self._child(
            purpose="second", board=self.board, background=self.background, ops=ops, tracks=tracks
        )

    def same_source(self) -> RunQuerySet:
        return Run.objects.filter(owner=self.owner_id, backend__hash=self.backend.hash)

    def withdraw(self) -> None:
        """With the same source's other runs on this board, or withdrawing would bring back a luckier one."""
        self._amend(self.same_source().filter(board=self.board_id, private=self.private), stop=True, withdrawn=True)

    def disqualify(self, reason: str) -> None:
        """Every run of this source by this owner."""
        self._amend(self.same_source(), stop=True, disqualified=text.line(reason, 1000) or "no reason given")

    def reinstate(self) -> None:
        self._amend(self.same_source().exclude(backend__source=""), disqualified="")

    def purge(self, reason: str) -> None:
        """Delete for good the source, results, logs and artifacts of every run of this source by this owner."""
        with transaction.atomic():
            self.disqualify(reason)
            for run in self.same_source().select_related("backend"):
                run.standings.all().delete()
                run.artifact.delete(save=False)
                run._row().update(artifact="", environment=None, reason="")
                run.backend.purge()
        self.refresh_from_db()

    def _row(self) -> RunQuerySet:
        return Run.objects.filter(pk=self.pk)

    def _move(self, **changes: Any) -> bool:
        """One conditional update, so that of two processes that end a run only one does."""
        moved = self._row().active().update(last_active=timezone.now(), **changes)
        self.refresh_from_db(fields=list({"status", "last_active", *changes}))
        return bool(moved)

    def _amend(self, runs: RunQuerySet, stop: bool = False, **changes: Any) -> None:
        with runs.changing():
            runs.update(**changes)
            if stop:
                runs.active().update(status="cancelled", reason="", finished=timezone.now())
        self.refresh_from_db()

    def _child(self, **fields: Any) -> "Run":
        inherited = {name: getattr(self, name) for name in ("owner", "backend", "private", "withdrawn", "disqualified")}
        return Run.objects.create(parent=self, **inherited, **fields)

    def _store(self, records: Iterable[OpResult]) -> None:
        known = set(self.results.values_list("op", "track"))
        fresh = {(record.op, record.track): record for record in records if (record.op, record.track) not in known}
        kernels = dict(self.backend.kernels.filter(op__in={op for op, _ in fresh}).values_list("op", "pk"))
        rows = []
        for (op, track), record in fresh.items():
            if op not in self.ops or op not in kernels or op not in self.board.suite.ops or track not in self.tracks:
                raise InputError(f"{op} on {track} is not part of run {self.pk}")
            row = Result(run=self, board=self.board, kernel_id=kernels[op]).take(record, self.board.kind)
            if not self.private and self.purpose != "second":
                row.hold_if_fast()
            rows.append(row)
        Result.objects.bulk_create(rows)
        Evidence.objects.bulk_create(
            Evidence(result=row, packed=Evidence.pack(record)) for row, record in zip(rows, fresh.values(), strict=True)
        )

    def _settle(self, second_run: "Run") -> None:
        seconds = {(row.op, row.track): row for row in second_run.results.select_related("evidence")}
        for result in self.results.filter(held=True).select_related("evidence"):
            if second := seconds.get((result.op, result.track)):
                result.settle(second, self.board.kind)
        self._summarise()
        self._row().update(current=False)  # so that `ranking` takes it in anew

    def _summarise(self) -> None:
        rows = list(self.results.all())
        self.standings.all().delete()
        for track in TRACKS:
            summary = scores.summarise((row.entry for row in rows if row.track == track), self.board.suite, track)
            if summary.judged:
                Standing(run=self, board=self.board, track=track, model=self.backend.model).take(summary).save()


def plain(environment: Environment) -> dict[str, Any]:
    return environment.model_dump(mode="json")
