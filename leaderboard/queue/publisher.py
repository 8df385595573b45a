"""The one process between the database and Redis. It holds the signing key, so it reads data and never runs a job."""

import contextlib
import logging
import secrets
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from django import db
from django.conf import settings
from django.db import transaction
from django.db.models import Q
from django.utils import timezone
from redis import Redis, RedisError
from rq import Queue
from rq.job import Job
from rq.serializers import JSONSerializer

from harness.errors import InputError
from harness.results import PROTOCOL_VERSION
from harness.suite.index import load_suite
from harness.worker import messages
from harness.worker.messages import HEARTBEATS, REPORTS, Heartbeat, Order
from leaderboard.models import Attempt, Run, Worker
from leaderboard.models.attempt import CANCELLED
from leaderboard.models.worker import cutoff
from leaderboard.queue import PUBLISHER, line

log = logging.getLogger(__name__)

TICK_S = 0.5
ENTRIES_AT_ONCE = 200
# These pass, so what met one is tried again. Anything else is a fault of the message or the run that raised it.
PASSING = (RedisError, db.OperationalError, db.InterfaceError, OSError)


class Publisher:
    def __init__(self, redis: Redis) -> None:
        self.redis = redis
        self.id = secrets.token_hex(8).encode()
        self.stopping = False
        self.deaf_until = time.monotonic()  # the last moment at which heartbeats could not be read
        self.complaints: dict[str, float] = {}

    def serve(self) -> None:
        while not self.stopping:
            try:
                self.tick(TICK_S)
            except PASSING as error:
                self.deaf_until = time.monotonic()
                self._complain(f"will try again after {type(error).__name__}: {error}")
                db.close_old_connections()
                with contextlib.suppress(*PASSING):
                    self._review(queue_is_up=False)
                time.sleep(TICK_S)
        with contextlib.suppress(RedisError):
            if self.redis.get(PUBLISHER) == self.id:
                self.redis.delete(PUBLISHER)

    def tick(self, wait_s: float = 0) -> None:
        if not self._lead():
            self.deaf_until = time.monotonic()
            time.sleep(wait_s)
        elif self._read(wait_s):
            self._review()
            self._dispatch()
            self._fail_outdated()

    @property
    def listening(self) -> bool:
        """Silence means something only after a whole timeout in which a heartbeat would have been heard."""
        return time.monotonic() - self.deaf_until > float(settings.WORKER_TIMEOUT_S)

    def _lead(self) -> bool:
        """A second publisher stands by, and takes over when the first goes quiet."""
        life_ms = int(settings.WORKER_TIMEOUT_S * 1000 * 2 / 3)
        self.redis.set(PUBLISHER, self.id, nx=True, px=life_ms)
        return self.redis.get(PUBLISHER) == self.id and bool(self.redis.pexpire(PUBLISHER, life_ms))

    def _read(self, wait_s: float) -> bool:
        """True once nothing is left. An entry is deleted only after its transaction, so a crash repeats it."""
        self.redis.xread({REPORTS: 0, HEARTBEATS: 0}, count=1, block=int(wait_s * 1000) or None)
        # Heartbeats are read first and heard last: whatever a worker reported before one is known by then.
        beats: Any = self.redis.xrange(HEARTBEATS)
        reports: Any = self.redis.xrange(REPORTS, count=ENTRIES_AT_ONCE)
        for entry, fields in reports:
            with self._consuming(REPORTS, entry):
                report = messages.REPORT.validate_json(fields[b"json"])
                if attempt := Attempt.objects.filter(token=report.token).first():
                    attempt.receive(report)
        if len(reports) == ENTRIES_AT_ONCE:
            return False
        clock: Any = self.redis.time()
        now = timezone.now()
        for entry, fields in beats:
            with self._consuming(HEARTBEATS, entry):
                # By Redis's clock alone, so that machines need not agree on the time.
                age_s = int(clock[0]) + int(clock[1]) / 1e6 - int(entry.partition(b"-")[0]) / 1000
                self._hear(Heartbeat.model_validate_json(fields[b"json"]), now - timedelta(seconds=max(age_s, 0)))
        return True

    @contextlib.contextmanager
    def _consuming(self, stream: str, entry: bytes) -> Iterator[None]:
        try:
            yield
        except PASSING:
            raise
        except Exception as error:
            self._complain(f"ignored an entry of {stream}: {type(error).__name__}: {str(error)!r:.500}")
        self.redis.xdel(stream, entry)

    def _hear(self, beat: Heartbeat, sent: datetime) -> None:
        try:
            with transaction.atomic():
                before = Worker.objects.filter(name=beat.name).values_list("session", flat=True).first()
                out = Worker.objects.hear(beat, sent).attempts.in_flight()
                if before != beat.session:
                    for attempt in out:
                        self._give_up(attempt)
                out.exclude(batch=beat.batch).update(held=False)
                wanted = out.filter(batch=beat.batch).update(held=True, seen=sent)
        except InputError as refusal:
            self._complain(f"worker {beat.name} gets no work: {refusal}")
            return self._order(beat.session, Order(refusal=str(refusal), drop=beat.batch))
        if beat.batch and not wanted:
            self._order(beat.session, Order(drop=beat.batch))
        if before and before != beat.session:
            queue = self._queue(before)
            self.redis.delete(queue.key, queue.intermediate_queue_key, queue.started_job_registry.key)
            self.redis.srem(queue.redis_queues_keys, queue.key)

    def _order(self, session: str, order: Order) -> None:
        self.redis.set(messages.order_key(session), order.model_dump_json(), ex=120)

    def _give_up(self, attempt: Attempt) -> None:
        """A batch that the worker held to its last heartbeat may be what killed it. Any other was merely lost."""
        log.warning("run %d: nothing more came of its batch on %s", attempt.run_id, attempt.worker)
        self.redis.delete(Job.key_for(attempt.batch))
        attempt.release(f"worker {attempt.worker} died" if attempt.held else "")

    def _review(self, queue_is_up: bool = True) -> None:
        """Bring each open attempt, and its run's status, up to date."""
        silent_since = cutoff()  # as of the heartbeats that were read, however long a publication below takes
        for attempt in Attempt.objects.open().select_related("run", "worker").order_by("pk"):
            if not attempt.run.is_active:
                attempt.end(CANCELLED)
                continue
            if attempt.batch and attempt.seen < silent_since and self.listening:
                self._give_up(attempt)
            if attempt.ended:
                continue
            if not attempt.batch and not attempt.pending:
                self._publish(attempt)
            elif not attempt.worker.alive or attempt.worker.board_id != attempt.run.board_id:
                attempt.pause(f"Worker {attempt.worker} is away: {attempt.worker.trouble or 'it does not answer'}.")
            elif attempt.run.status == "queued" and attempt.batch and queue_is_up:
                attempt.run.start()

    def _fail_outdated(self) -> None:
        """After an upgrade, no worker will ever serve these again."""
        current = Q(board__suite_hash=load_suite().hash, board__protocol_version=PROTOCOL_VERSION)
        for run in Run.objects.active().exclude(current):
            run.fail("The site moved to a new suite or protocol before this run was finished. Upload it again.")

    def _publish(self, attempt: Attempt) -> None:
        if attempt.seen > timezone.now():
            return
        try:
            attempt.publish()
            log.info("run %d: %s", attempt.run_id, attempt.outcome)
        except OSError as error:
            self._complain(f"run {attempt.run_id} cannot be stored: {error}")
            attempt.pause(f"It is judged, and waits to be stored: {error.strerror or 'the storage failed'}.")
            again = timezone.now() + timedelta(seconds=settings.WORKER_TIMEOUT_S / 4)
            Attempt.objects.filter(pk=attempt.pk).update(seen=again)
        except PASSING:
            raise
        except Exception as error:
            log.exception("run %d cannot be published", attempt.run_id)
            Attempt.objects.get(pk=attempt.pk).fail(f"A fault of ours in publishing it ({type(error).__name__})")

    def _dispatch(self) -> None:
        out = Attempt.objects.in_flight()
        for worker in Worker.objects.alive().exclude(pk__in=out.values("worker")):
            others = Attempt.objects.open().exclude(worker=worker)
            if self.listening:
                others = others.filter(worker__in=Worker.objects.alive().filter(board=worker.board_id))
            taken = Q(pk__in=out.values("run")) | Q(pk__in=others.values("run"))
            for pk, _ in line(Run.objects.active().filter(board=worker.board_id).exclude(taken)):
                if self._send(Run.objects.get(pk=pk), worker):
                    break

    def _send(self, run: Run, worker: Worker) -> bool:
        if (last := run.attempts.filter(ended=None).first()) and not last.pending:
            return False  # it only waits to be stored
        try:
            with transaction.atomic():
                if not run.start(worker.record):
                    return False
                batch = Attempt.objects.on(run, worker).next_batch()
        except PASSING as error:
            if not isinstance(error, FileNotFoundError):
                raise
            run.fail("A fault of ours: its source is missing from the site's storage")
            return False
        except Exception as error:
            log.exception("run %d cannot be sent", run.pk)
            run.fail(f"A fault of ours in sending it to a worker ({type(error).__name__})")
            return False
        self._queue(worker.session).enqueue_call(
            messages.JOB_FUNCTION,
            args=[batch.model_dump_json()],
            job_id=batch.id,
            description=f"{len(batch.ops)} ops of run {run.pk}",
            ttl=int(settings.WORKER_TIMEOUT_S) + 1,
        )
        return True

    def _queue(self, session: str) -> Queue:
        return Queue(messages.queue_name(session), connection=self.redis, serializer=JSONSerializer)

    def _complain(self, message: str) -> None:
        """The same trouble comes up at every tick, and is logged once a minute."""
        now = time.monotonic()
        self.complaints = {said: when for said, when in self.complaints.items() if now - when < 60}
        if self.complaints.setdefault(message, now) == now:
            log.warning("%s", message)
