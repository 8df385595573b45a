"""backend.toml: what a submitter states about a backend."""

import difflib
import tomllib
from typing import Annotated, Any

from pydantic import AfterValidator, Field, StringConstraints, ValidationError, field_validator

from harness.errors import InputError
from harness.results import TRACKS, Record, Track

FILE = "backend.toml"
MAX_BYTES = 512 * 1024
MAX_DOTS = 100  # on a line: tomllib takes time and memory by the square of a dotted key's length
MAX_ATTEMPTS = 100  # in one op's history

SPELLINGS = {"license": "licence", "authors": "author", "pin": "pins", "track": "tracks"}
DTYPES = {"bfloat16": "bf16", "float16": "f16", "fp16": "f16", "half": "f16", "float32": "f32", "fp32": "f32"}


def one_line(text: str) -> str:
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


Line = Annotated[str, StringConstraints(max_length=200), AfterValidator(one_line)]


class Meta(Record):
    name: Line = ""
    author: Line = ""
    licence: Line = ""
    model: Line = ""  # the language model that wrote the kernels
    attempts: int | None = Field(default=None, ge=1, le=1_000_000)  # how many it was allowed for an op
    tracks: tuple[Track, ...] = ()  # to judge; none means all
    pins: dict[Line, Line] = Field(default_factory=dict)  # folder or op: file name or version
    # For each op, the verdict of each attempt in turn.
    history: dict[Line, Annotated[tuple[Line, ...], Field(max_length=MAX_ATTEMPTS)]] = Field(default_factory=dict)

    def correct_by_attempt(self) -> list[float]:
        """The share of the ops in `history` that had been verified after one attempt, after two, and so on."""
        longest = max(map(len, self.history.values()), default=0)
        firsts = [verdicts.index("verified") for verdicts in self.history.values() if "verified" in verdicts]
        return [sum(first <= attempt for first in firsts) / len(self.history) for attempt in range(longest)]

    @field_validator("author", mode="before")
    @classmethod
    def _several_authors(cls, value: Any) -> Any:
        return ", ".join(value) if isinstance(value, list) and all(isinstance(one, str) for one in value) else value

    @field_validator("tracks", mode="before")
    @classmethod
    def _track_spellings(cls, value: Any) -> Any:
        given = value.replace(",", " ").split() if isinstance(value, str) else value
        if not isinstance(given, list | tuple):
            return value
        names = [str(track).strip().lower().removeprefix("torch.") for track in given]
        tracks = dict.fromkeys(DTYPES.get(name, name) for name in names)
        if unknown := [track for track in tracks if track not in TRACKS]:
            raise ValueError(f"{unknown[0][:40]!r} is not one of {', '.join(TRACKS)}")
        return tuple(tracks)

    @field_validator("pins", "history", mode="before")
    @classmethod
    def _op_names_as_keys(cls, value: Any) -> Any:
        """To TOML an unquoted `add.Tensor` is a table `add` with a key `Tensor`."""
        if not isinstance(value, dict):
            return value
        flat: dict[str, Any] = {}
        for key, item in value.items():
            flat |= {f"{key}.{inner}": one for inner, one in item.items()} if isinstance(item, dict) else {key: item}
        return {key: str(item) if type(item) is int else item for key, item in flat.items()}


def parse_meta(content: bytes) -> tuple[Meta, list[str]]:
    """The settings, and a remark on each key that means nothing. Settings that cannot be read are refused."""
    table = _table(content)
    if isinstance(table.get("backend"), dict):
        table = table.pop("backend") | table
    known: dict[str, Any] = {}
    remarks: list[str] = []
    for key, value in table.items():
        if (name := SPELLINGS.get(key.lower(), key.lower())) in known:
            raise InputError(f"{FILE} gives {name} twice")
        if name in Meta.model_fields:
            known[name] = value
        elif len(remarks) < 10:
            near = difflib.get_close_matches(name[:80], Meta.model_fields, n=1)
            remarks.append(f"the key {key[:80]!r} is not used" + (f"; did you mean {near[0]}?" if near else ""))
    try:
        return Meta.model_validate(known), remarks
    except ValidationError as error:
        first = error.errors()[0]
        where = one_line(".".join(map(str, first["loc"])))[:100]
        raise InputError(f"{FILE}: {where}: {first['msg'].removeprefix('Value error, ')}") from None


def _table(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise InputError(f"{FILE} is over the limit of {MAX_BYTES // 1024} KB")
    text = content.decode()
    for number, line in enumerate(text.split("\n"), 1):
        if line.count(".") > MAX_DOTS and not line.lstrip().startswith("#"):
            raise InputError(f"{FILE}: line {number} has more than {MAX_DOTS} dots; split it")
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"{FILE} is not valid TOML: {str(error)[:200]}") from None
    except RecursionError:
        raise InputError(f"{FILE} is nested too deeply") from None
