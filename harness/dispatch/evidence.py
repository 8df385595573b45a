"""A backend with what was measured of it: an artifact's run, or the evidence in a best-of-the-board zip."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from posixpath import basename, dirname, join
from typing import NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError

from harness.artifact import read_artifact
from harness.artifact.format import MANIFEST, RUN
from harness.backend import Backend, read_backend
from harness.backend.entries import MAX_UNPACKED, list_folder, list_zip
from harness.errors import InputError
from harness.results import Board, OpResult, Run

EVIDENCE = "evidence.json"


class BoardTimes(NamedTuple):
    board: Board
    results: dict[str, list[OpResult]]  # by op, one for each track


class KernelSource(NamedTuple):
    backend: Backend
    evidence: BoardTimes | None
    wanted: set[str] | None  # the ops to take from it, or None for all


class EvidenceRow(BaseModel):
    """As much of a row of evidence.json as is needed here."""

    board: Board
    result: OpResult


def read_with_evidence(path: Path) -> tuple[Backend, BoardTimes | None]:
    """Unpacking or repacking an artifact keeps its evidence, or its wrong kernels would be served."""
    if _is_artifact(path):
        artifact = read_artifact(path)
        return artifact.backend, of_run(artifact.run, artifact.backend)
    backend = read_backend(path)
    if path.is_dir():
        entries = list_folder(path)
    elif path.suffix == ".py":
        return backend, None
    else:
        with path.open("rb") as file:
            entries = list_zip(file)
    for name in sorted(entries, key=len):
        beside = join(dirname(name), "")
        try:
            if basename(name) == RUN and beside + MANIFEST in entries:
                return backend, of_run(Run.model_validate_json(entries[name].read(MAX_UNPACKED)), backend)
            if basename(name) == EVIDENCE and beside + "backend.toml" in entries:
                return backend, _of_records(entries[name].read(MAX_UNPACKED))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "JSON"
            raise InputError(f"{name} is not valid ({where}: {first['msg']})") from None
    return backend, None


def _is_artifact(path: Path) -> bool:
    with suppress(OSError, InputError), path.open("rb") as file:  # `read_backend` says what is wrong with the rest
        return {MANIFEST, RUN} <= list_zip(file).keys()
    return False


def of_run(run: Run, backend: Backend) -> BoardTimes:
    if run.backend_hash != backend.hash:
        raise InputError(f"the source is not what {RUN} judged; give the source folder alone, or judge it again")
    return _grouped(run.environment.board, list(run.results))


def _of_records(content: bytes) -> BoardTimes | None:
    records = TypeAdapter(list[EvidenceRow]).validate_json(content)
    return _grouped(records[0].board, [record.result for record in records]) if records else None


def _grouped(board: Board, results: list[OpResult]) -> BoardTimes:
    by_op = defaultdict(list)
    for result in results:
        by_op[result.op].append(result.model_copy(update={"cases": ()}))  # many, and of no use here
    return BoardTimes(board, dict(by_op))
