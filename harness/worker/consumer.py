"""An RQ worker that can run one function only, in any thread, for as long as it takes."""

import logging
import os
import socket
from collections.abc import Callable
from typing import Any

import rq
from redis import Redis, exceptions
from rq.job import Job
from rq.serializers import JSONSerializer
from rq.timeouts import BaseDeathPenalty

OUTAGE = (exceptions.ConnectionError, exceptions.TimeoutError)


class BatchJob(Job):
    """RQ calls whatever function, callback or webhook a job names. Here a job can only supply an argument."""

    function: Callable[[str], None]

    def restore(self, raw_data: dict[bytes, bytes]) -> None:
        super().restore({field: raw_data[field] for field in (b"data", b"origin", b"status") if field in raw_data})
        self.result_ttl, self.failure_ttl, self.timeout = 0, 60, -1

    @property
    def func(self) -> Callable[[str], None]:
        return self.function


class NoTimeout(BaseDeathPenalty):
    def setup_death_penalty(self) -> None:
        """RQ's alarm works in the main thread only. The job process has a limit of its own."""

    def cancel_death_penalty(self) -> None:
        pass


class Consumer(rq.SimpleWorker):
    death_penalty_class = NoTimeout
    max_connection_wait_time = 2.0

    def __init__(self, redis: Redis, queue: str, function: Callable[[str], None], idle: Callable[[], None]) -> None:
        """`idle` is called every two seconds between jobs."""
        self.function, self.idle = function, idle
        super().__init__(
            queue,
            connection=redis,
            serializer=JSONSerializer,
            job_class=BatchJob,
            worker_ttl=17,  # RQ then waits 2 s at a time for a job
            prepare_for_work=False,  # it needs CLIENT LIST, which a hosted Redis may refuse
        )
        self.hostname, self.pid = socket.gethostname(), os.getpid()
        self.log.addFilter(is_news)

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        assert isinstance(job, BatchJob)
        job.function = self.function
        super().execute_job(job, queue)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        self.idle()
        super().heartbeat(*args, **kwargs)

    def run_maintenance_tasks(self) -> None:
        """Lost jobs are the site's business, since it has the database."""

    def subscribe(self) -> None:
        """The site's orders come with heartbeats."""

    def _install_signal_handlers(self) -> None:
        """The main thread has them."""


def is_news(record: logging.LogRecord) -> bool:
    """The worker itself says, once, that the queue is away."""
    return bool(record.exc_info and not isinstance(record.exc_info[1], OUTAGE))
