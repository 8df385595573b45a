import secrets
from typing import Any, ClassVar, Self

from django.conf import settings
from django.db import models, transaction
from django.utils import timezone

from harness import results
from harness.artifact import Origin, write_artifact
from harness.backend import from_files
from harness.errors import InputError
from harness.worker.messages import Batch, Ended, Judged
from leaderboard import text
from leaderboard.models.key import PublicKey
from leaderboard.models.run import Run
from leaderboard.models.worker import Worker

MOST_TRIES = 3
CANCELLED = "cancelled"


def software(environment: dict[str, Any]) -> dict[str, Any]:
    """An environment, less what is measured afresh whenever a referee starts."""
    return {name: value for name, value in environment.items() if name not in ("peaks", "other_gpu_users")}


class AttemptQuerySet(models.QuerySet["Attempt"]):
    def open(self) -> Self:
        return self.filter(ended=None)

    def in_flight(self) -> Self:
        return self.open().exclude(batch="")

    def on(self, run: Run, worker: Worker) -> "Attempt":
        """The run's attempt on this worker. Anywhere else it starts over, since a run has one device and one secret."""
        last: Attempt | None = self.filter(run=run).order_by("pk").last()
        if last and not last.ended:
            if last.worker_id == worker.pk and software(last.environment) == software(worker.environment):
                return last
            last.end("its worker's software changed" if last.worker_id == worker.pk else f"moved to {worker}")
        run.clear_results()
        Run.objects.filter(pk=run.pk).update(seconds=0)  # the work that was lost is not the user's cost
        attempt: Attempt = self.create(
            run=run,
            worker=worker,
            token=secrets.token_hex(16),
            secret=secrets.token_hex(32),
            environment=worker.environment,
            tries=last.tries if last else 0,
            furthest=last.furthest if last else 0,
        )
        return attempt


class Attempt(models.Model):
    """One run on one worker, a batch at a time. Only the publisher writes these rows."""

    run = models.ForeignKey(Run, models.CASCADE, related_name="attempts")
    worker = models.ForeignKey(Worker, models.PROTECT, related_name="attempts")
    token = models.CharField(max_length=32, unique=True)  # a report without it is ignored
    secret = models.CharField(max_length=64)
    environment = models.JSONField()
    started = models.DateTimeField(default=timezone.now)
    ended = models.DateTimeField(null=True)
    outcome = models.TextField(blank=True)
    judged = models.JSONField(default=list)  # ops, with those that gave no result on any of the run's tracks
    seconds = models.FloatField(default=0)
    served = models.DateTimeField(default=timezone.now, db_index=True)  # when a batch last went out or came back

    # The batch that is out, if one is.
    batch = models.CharField(max_length=32, blank=True)
    seen = models.DateTimeField(default=timezone.now)  # when it was last sent, or named in a heartbeat
    held = models.BooleanField(default=False)  # whether the worker's latest heartbeat named it
    judged_before = models.PositiveIntegerField(default=0)

    # Faults since a batch last ended well, beyond the furthest fault. A long run outlives scattered ones.
    tries = models.PositiveIntegerField(default=0)
    furthest = models.PositiveIntegerField(default=0)

    objects: ClassVar = AttemptQuerySet.as_manager()

    class Meta:
        constraints = (models.UniqueConstraint(fields=["run"], condition=models.Q(ended=None), name="one_attempt"),)

    @property
    def pending(self) -> list[str]:
        judged = set(self.judged)
        return [op for op in self.run.ops if op not in judged]

    @property
    def plan(self) -> results.Plan:
        return results.Plan(
            secret=self.secret, ops=self.run.ops, tracks=self.run.tracks, unranked_timing=self.run.private
        )

    @property
    def record(self) -> results.Environment:
        return results.Environment.model_validate(self.environment)

    def next_batch(self) -> Batch:
        self.batch, self.held, self.judged_before = secrets.token_hex(16), False, len(self.judged)
        self.served = self.seen = timezone.now()
        self.save()
        backend, ops = self.run.backend, tuple(self.pending[: max(settings.BATCH_OPS, 1)])
        return Batch(
            id=self.batch, token=self.token, backend_name=backend.name, source=backend.zip(), plan=self.plan, ops=ops
        )

    @transaction.atomic
    def receive(self, report: Judged | Ended) -> None:
        """A report that comes twice, or after its attempt or its batch is over, changes nothing."""
        if self.ended:
            if self.outcome == CANCELLED and self.batch:  # or cancelling would be a way round the quota
                self.run.charge(report.seconds)
                self.batch = self.batch if isinstance(report, Judged) else ""
                self.save()
        elif isinstance(report, Judged):
            if report.op in self.pending:
                self._take(report)
        elif report.batch == self.batch:
            if report.outcome == "finished" and len(self.judged) == self.judged_before:
                self.release("the worker sent no result that could be used")
            else:
                if report.outcome == "finished" and len(self.judged) > self.furthest:
                    self.tries = 0
                self.release(report.reason or "an unknown fault" if report.outcome == "fault" else "")

    def _take(self, report: Judged) -> None:
        environment = report.environment.model_dump(mode="json")
        if report.results and report.backend_hash != self.run.backend.hash:
            raise InputError("the worker judged another source")
        if report.environment.board != self.run.board.record:
            raise InputError("the worker judged on another device, suite or protocol")
        if software(environment) != software(self.environment):
            raise InputError("the worker's software changed")
        if any(result.op != report.op for result in report.results):
            raise InputError(f"the report of {report.op} holds another op")
        self.run.add_results(report.results)
        if any(result.verdict != "harness_error" for result in report.results):
            self.run.charge(report.seconds)
        self.judged.append(report.op)
        self.seconds += report.seconds
        self.environment["other_gpu_users"] = max(self.environment["other_gpu_users"], environment["other_gpu_users"])
        self.save()

    @transaction.atomic
    def release(self, fault: str = "") -> None:
        """The batch is over. Whatever it left undone goes into the next one."""
        self.batch, self.held, self.served = "", False, timezone.now()
        if fault and self.pending:
            self.tries, self.furthest = self.tries + 1, max(self.furthest, len(self.judged))
        self.save()
        if fault and self.pending and self.tries >= MOST_TRIES:
            self.fail(f"Stopped after {MOST_TRIES} tries at the batch that starts with {self.pending[0]}: {fault}")

    def pause(self, reason: str) -> None:
        changes = {"status": "queued", "reason": text.line(reason, 500)}
        Run.objects.active().filter(pk=self.run_id).exclude(**changes).update(**changes)

    @transaction.atomic
    def fail(self, reason: str) -> None:
        self.run.fail(reason)
        self.end(f"failed: {reason}")

    def end(self, outcome: str) -> None:
        self.ended, self.outcome, self.judged = timezone.now(), text.line(outcome, 500), []
        self.save()

    def publish(self) -> None:
        """The artifact is built here, from the source as it was uploaded and the raw results."""
        run = self.run
        order = {op: place for place, op in enumerate(run.ops)}
        found = sorted(run.records(), key=lambda result: (order[result.op], results.TRACKS.index(result.track)))
        if not found:
            return self.fail("None of its ops has a case on the tracks that it asked for")
        if all(result.verdict == "harness_error" for result in found):
            return self.fail(f"A fault of ours: {found[0].reason}")
        record = results.Run(
            backend_name=run.backend.name,
            backend_hash=run.backend.hash,
            plan=self.plan,
            environment=self.record,
            started=self.started,
            seconds=self.seconds,
            results=tuple(found),
            problems=run.backend.problems,
        )
        with run.backend.archive() as archive:
            source = from_files({name: archive.read(name) for name in archive.namelist()}, run.backend.name)
        site = settings.SITE_URL or "a local site"
        origin = Origin(site=site, run=str(run.pk), worker=self.worker.name, published=timezone.now())
        signed = origin, PublicKey.objects.signing_key()
        artifact = write_artifact(record, source, suite=run.board.suite, signed=signed)
        with transaction.atomic():
            self.end("published" if run.publish(record, artifact) else CANCELLED)
