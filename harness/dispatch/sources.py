"""Where `enable` gets its kernels: from a path, or from the signed artifacts of a site."""

import io
import os
import re
import zipfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import parse_qs, quote, urlencode, urlsplit

from pydantic import BaseModel, TypeAdapter

from harness.artifact import verify_artifact
from harness.artifact.format import DAMAGE, MAX_UNPACKED_BYTES
from harness.artifact.keys import is_url, load_keys
from harness.artifact.signing import Key
from harness.dispatch.evidence import EVIDENCE, KernelSource, of_run, read_with_evidence
from harness.errors import InputError
from harness.results import TRACKS
from harness.suite.index import load_suite

MOST_BYTES = 256 << 20  # of one download
THIS_MACHINE = ("localhost", "127.0.0.1", "::1")
# The site's root, and then maybe a board or a run.
ADDRESS = re.compile(r"(?P<site>.*?)(?:/api/v1)?(?:/boards/(?P<board>[^/]+)(?:/.*)?|/runs/(?P<run>\d+)(?:/.*)?)?/*")

Parsed = TypeVar("Parsed")
Suits = Callable[[str, str], int]  # how well a board's type and model of device suit this machine; 0 is not at all


class NotFound(InputError):
    pass


class ListedBoard(BaseModel):
    slug: str
    device: str
    device_type: str
    backends: dict[str, int]  # how many rank, on each track


class ListedBoards(BaseModel):
    items: list[ListedBoard]


class RecordHolder(BaseModel):
    op: str
    run: int


def read_sources(
    path: str | os.PathLike[str],
    wanted: set[str] | None,
    keys: str | os.PathLike[str] | None,
    suits: Suits = lambda *board: 1,
    track: str | None = None,
) -> tuple[str, list[KernelSource]]:
    """A name, and at least one source. No two give the same op. An address's own track comes before `track`."""
    trusted = None if keys is None else load_keys(os.fspath(keys))
    if isinstance(path, str) and is_url(path):
        return _from_site(path, wanted, trusted, suits, track)
    file = Path(path).expanduser()
    source = KernelSource(*read_with_evidence(file), wanted) if trusted is None else _signed(file, trusted, wanted)
    return source.backend.name, [source]


def _from_site(
    url: str, wanted: set[str] | None, keys: list[Key] | None, suits: Suits, track: str | None
) -> tuple[str, list[KernelSource]]:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise InputError(f"{url} is no address: {error}") from None
    if keys is None and parts.scheme == "http" and parts.hostname not in THIS_MACHINE:
        raise InputError(
            f"over http anyone on the way could replace {url}'s kernels and keys; use https, or give keys="
        )
    address, query = ADDRESS.fullmatch(parts.path), {name: given[0] for name, given in parse_qs(parts.query).items()}
    assert address
    site = f"{parts.scheme}://{parts.netloc}{address['site']}"
    keys = load_keys(site) if keys is None else keys
    if address["run"]:
        source = _signed_run(site, int(address["run"]), keys, wanted)
        return source.backend.name, [source]
    board = _board(site, address["board"] or query.get("board"), suits)
    track = query.get("track", track)
    tracks = [track] if track else [name for name in TRACKS if board.backends.get(name)]
    for name in tracks:
        if runs := _winning_runs(f"{site}/boards/{quote(board.slug)}/best.zip?{urlencode({'track': name})}", wanted):
            return f"best of {board.device}", [_signed_run(site, run, keys, ops) for run, ops in sorted(runs.items())]
    where = f"{board.device} ({', '.join(tracks) or 'any track'})"
    raise InputError(f"{site} has no kernel that beats eager on {where}" + " for these ops" * bool(wanted))


def _winning_runs(best: str, wanted: set[str] | None) -> dict[int, set[str]]:
    """The ops to take from each run. The zip is not signed, so its kernels are not used."""
    try:
        listed = _parsed(best, _holders)
    except NotFound:  # no kernel has a time on this track
        return {}
    ops_of_run, suite = defaultdict[int, set[str]](set), load_suite()
    holders = {holder.op: holder.run for holder in listed if holder.op in suite.ops}
    for op, run in holders.items():
        served = {op, *(variant.name for variant in suite.variants(op) if variant.name not in holders)}
        if chosen := served if wanted is None or op in wanted else served & wanted:
            ops_of_run[run] |= chosen
    return ops_of_run


def _board(site: str, slug: str | None, suits: Suits) -> ListedBoard:
    boards = _parsed(f"{site}/api/v1/boards", ListedBoards.model_validate_json).items
    if slug:
        fitting = [board for board in boards if board.slug == slug]
    else:
        fitting = [board for board in boards if any(board.backends.values()) and suits(board.device_type, board.device)]
    if not fitting:
        others = ", ".join(board.slug for board in boards) or "none"
        raise InputError(f"{site} has no board {slug or 'with kernels for this machine'}; it has {others}")
    return max(fitting, key=lambda board: suits(board.device_type, board.device))  # of equals, the site's first


def _holders(best: bytes) -> list[RecordHolder]:
    with zipfile.ZipFile(io.BytesIO(best)) as archive, archive.open(EVIDENCE) as file:
        return TypeAdapter(list[RecordHolder]).validate_json(file.read(MAX_UNPACKED_BYTES))


def _signed_run(site: str, run: int, keys: list[Key], wanted: set[str] | None) -> KernelSource:
    url = f"{site}/runs/{run}/artifact.zip"
    return _signed(_download(url), keys, wanted, url)


def _signed(artifact: Path | bytes, keys: list[Key], wanted: set[str] | None, url: str = "") -> KernelSource:
    found = verify_artifact(artifact, keys)
    if found.problems or not found.artifact:
        raise InputError(f"{url or artifact!s} does not verify: {'; '.join(found.problems[:3])}")
    backend = found.artifact.backend
    return KernelSource(backend, of_run(found.artifact.run, backend), wanted)


def _parsed(url: str, parse: Callable[[bytes], Parsed]) -> Parsed:
    content = _download(url)
    try:
        return parse(content)
    except (*DAMAGE, KeyError):
        raise InputError(f"{url} is not what an OpBoard site gives") from None


def _download(url: str) -> bytes:
    import httpx

    content = bytearray()
    try:
        with httpx.stream("GET", url, timeout=60) as response:
            if response.status_code == httpx.codes.NOT_FOUND:
                raise NotFound(f"cannot get {url}: the site has no such page (404)")
            for part in response.raise_for_status().iter_bytes():
                content += part
                if len(content) > MOST_BYTES:
                    raise InputError(f"{url} is larger than {MOST_BYTES >> 20} MB")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise InputError(f"cannot get {url}: {str(error).splitlines()[0] if str(error) else repr(error)}") from None
    return bytes(content)
