"""Which ops the suite holds, and what is known about each."""

import ast
import difflib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from harness.errors import InputError
from harness.results import Record, Track

DATA = Path(__file__).parent / "data"


class Param(Record):
    name: str
    type: str  # as the schema spells it
    keyword_only: bool = False
    default: str | None = None  # as Python source; None where the argument is required
    written: bool = False
    returned: bool = False  # written, and handed back as a result


class Op(Record):
    name: str  # "add_.Tensor"
    family: str  # "add"
    variant: Literal["functional", "inplace", "out"]
    functional: str  # the op that it pairs with in a score: "add.Tensor". Its own name where it has no other.
    signature: str  # the ATen schema
    params: tuple[Param, ...]
    backward: bool = False
    cases: dict[Track, int]  # how many, for each track that it has
    timed_tracks: tuple[Track, ...] = ()
    models: tuple[str, ...] = ()  # the traced models that call it
    usage: float = 0  # how much models use it, for ordering

    @property
    def timed(self) -> bool:
        return bool(self.timed_tracks)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments of a call that were given, by parameter name."""
        return {**{param.name: value for param, value in zip(self.params, args, strict=False)}, **kwargs}

    @property
    def stem(self) -> str:
        """The function that it computes, whatever the overload: `exp` for exp_.default and _foreach_exp.default."""
        return self.family.removeprefix("_foreach_").removeprefix("special_")

    @cached_property
    def defaults(self) -> dict[str, Any]:
        """The defaults that are plain Python values, by parameter name."""
        found = {}
        for param in self.params:
            with suppress(ValueError, SyntaxError):
                found[param.name] = ast.literal_eval(param.default or "")
        return found


class Suite(Record):
    version: int
    hash: str
    ops: dict[str, Op]
    left_out: dict[str, str] = Field(default_factory=dict)  # every other ATen overload, with the reason

    def timed(self, track: Track) -> frozenset[str]:
        """The ops that a score is the mean over."""
        return frozenset(op.name for op in self.ops.values() if op.name == op.functional and track in op.timed_tracks)

    def variants(self, name: str) -> list[Op]:
        """The in-place and out= ops that pair with a functional one."""
        return [op for op in self.ops.values() if op.functional == name != op.name]

    def select(self, names: Iterable[str]) -> list[str]:
        """The ops meant by `add.Tensor`, its folder `add__Tensor`, the in-place `add_` or the family `add`."""
        chosen: list[str] = []
        for given in names:
            name = given.strip().removeprefix("torch.ops.").removeprefix("aten.").removeprefix("aten::")
            found = [op.name for op in self.ops.values() if name in _spellings(op)]
            if not found:
                raise InputError(self._why_not(name))
            chosen += found
        return list(dict.fromkeys(chosen))

    def _why_not(self, name: str) -> str:
        for other, reason in self.left_out.items():
            if name in (other, other.partition(".")[0]):
                families = {op.family for op in self.ops.values()} & {f"_{name}", f"native_{name}"}
                return f"{name} is not in the suite: {reason}" + "".join(f"; did you mean {it}?" for it in families)
        near = difflib.get_close_matches(name, [*self.ops, *{op.family for op in self.ops.values()}], n=1)
        return f"there is no op named {name!r}" + (f"; did you mean {near[0]}?" if near else "")


def _spellings(op: Op) -> tuple[str, ...]:
    return op.name, op.family, op.name.partition(".")[0], op.name.replace(".", "__")


@cache
def load_suite() -> Suite:
    return Suite.model_validate_json((DATA / "index.json").read_bytes())
