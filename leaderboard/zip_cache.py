"""Zips of a whole board, kept on disk until what is public changes."""

import hashlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from django.conf import settings
from filelock import FileLock, Timeout

import harness
from leaderboard.models import Board, Run
from leaderboard.rates import TooOften

WAIT_S = 2  # for another request's build; longer would let waiting requests take every thread
RETRY_S = 10


def folder() -> Path:
    return Path(settings.DATA_DIR, "cache")


def public_state() -> str:
    """Every zip follows from the public runs and their ranking. Secrets tell runs from those of a restored database."""
    runs = list(Run.objects.public().order_by("pk").values_list("pk", "secret"))
    ranked = list(Board.objects.order_by("pk").values_list("ranked", flat=True))
    return hashlib.sha256(repr((harness.__version__, runs, ranked)).encode()).hexdigest()


def open_zip(name: str, site: str, build: Callable[[], Iterable[bytes]]) -> BinaryIO:
    """The kept zip of this name, built first if it is out of date. One request at a time builds it."""
    state = public_state()
    path = folder() / f"{name}@{hashlib.sha256(f'{state} {site}'.encode()).hexdigest()[:32]}.zip"
    with suppress(FileNotFoundError):
        return path.open("rb")
    try:
        with FileLock(folder() / f"{name}.lock", timeout=WAIT_S):
            with suppress(FileNotFoundError):
                return path.open("rb")
            clear(name)
            draft = path.with_suffix(".draft.zip")
            file = draft.open("w+b")
            file.writelines(build())
            file.seek(0)
            with suppress(FileNotFoundError):  # a purge has cleared the folder meanwhile
                draft.replace(path) if public_state() == state else draft.unlink()
            return file
    except Timeout:
        raise TooOften("this zip is being put together", RETRY_S) from None


def clear(name: str = "*") -> None:
    """Downloads that have begun keep their open file."""
    for path in folder().glob(f"{name}@*.zip"):
        path.unlink(missing_ok=True)
