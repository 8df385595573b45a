"""Cases aimed at whole kinds of bug. Values are laid out, not scattered, so that no secret hides such a bug."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, product
from typing import Any

import torch

from harness.errors import InputError
from harness.ops.calls import leaves
from harness.ops.schema import Op
from harness.results import Kind, Track
from harness.suite.answers.ties import FIRST_WINS
from harness.suite.build.arrangements import arrangement_cases
from harness.suite.build.combinations import (
    combine,
    far_combinations,
    integer_combinations,
    limit_combinations,
    special_combinations,
)
from harness.suite.build.harvest import identity
from harness.suite.build.long import PAST_GRID, Check, is_last, long_cases, stretched
from harness.suite.build.numbers import number_cases
from harness.suite.build.options import option_cases, with_argument
from harness.suite.build.runs import Runs, finite_runs, infinite_runs, integer_runs, long_runs, nan_runs
from harness.suite.build.selections import POSITION_CHANGES
from harness.suite.build.sketches import largest, most_varied
from harness.suite.cases import Case, is_float, layouts, numel
from harness.suite.derived import hard
from harness.suite.derived.hard import NORMS, Change, works_by_element
from harness.suite.derived.operands import INF, NAN, NEGATIVE_NAN, Operands, spread
from harness.suite.derived.sizes import Resizing
from harness.suite.positions import integers
from harness.suite.recipes import PRODUCTS, copy_of, normal, with_recipes

ROW, ROWS = 301, 11  # a row spans several blocks of any small size
LARGE_K = 2053  # more than a kernel keeps in one block
WIDE_WINDOW = 16  # so many values of 6,000 add up past float16
FLOATS = ("float32", "float16", "bfloat16")
INTEGER_DTYPES = ("int64", "int32", "int16", "int8", "uint8")
MODES = ("descending", "largest", "stable", "training", "train")  # arguments that choose another algorithm
SORTS = {"sort", "topk", "kthvalue", "median", "nanmedian"}


def pitfall_cases(op: Op, track: Track, cases: list[Case], check: Check) -> list[Case]:
    """More cases for a track that has these already."""
    ordinary = _ordinary(cases)
    if not ordinary:
        return []
    bases = _bases(op, ordinary)
    telling = [case for case in ordinary if largest(case) >= 16 and not _has_few_positions(case)]
    options = option_cases(op, sorted(telling or ordinary, key=lambda case: -len(case.layouts())), check)
    aimed = Pitfalls(op, track, bases + options, check)
    candidates = [*aimed.by_element(), *aimed.by_row(), *aimed.by_position(), *aimed.by_cast(cases)]
    candidates += number_cases(op, track, bases)
    found = [*filter(None, map(check, candidates)), *aimed.long(), *options]
    found += arrangement_cases(op, bases, cases, check)
    found += aimed.by_wide_sums()
    known = set(map(identity, cases))
    return [case for name, case in {identity(case): case for case in found}.items() if name not in known]


def _ordinary(cases: list[Case]) -> list[Case]:
    ordinary = [
        case
        for case in cases
        if case.kind in ("plain", "arguments") and numel(case.layouts()[0]) and 1 < largest(case) <= 20_000
    ]
    return [case for case in ordinary if case.layouts()[0]["dtype"] != "bool"] or ordinary


def _bases(op: Op, ordinary: list[Case]) -> list[Case]:
    """Cases with varied arguments. The first is as plain as possible, and a matrix if there is one."""

    def plainness(case: Case) -> tuple[Any, ...]:
        shape = max(case.layouts(), key=numel)["shape"]
        return (
            _has_few_positions(case),
            case.kind != "plain",
            len(shape) < 2,
            1 in shape,
            len(shape),
            largest(case) < 48,
            largest(case),
        )

    first = sorted(ordinary, key=plainness)[:1]
    return first + [case for case in most_varied(op, ordinary, 24) if case is not first[0]]


def _has_few_positions(case: Case) -> bool:
    return any(numel(layout) < 8 for layout in case.layouts() if "strict" in layout["values"] and not is_float(layout))


class Pitfalls:
    def __init__(self, op: Op, track: Track, bases: list[Case], check: Check) -> None:
        self.op, self.track, self.bases, self.check = op, track, bases, check

    def changed(self, base: Case | None, change: Change, kind: Kind = "special") -> Iterator[Case]:
        if base:
            case = copy_of(base)
            change(Operands(self.op, case))
            if identity(case) != identity(base):
                yield replace(case, kind="large" if base.kind == "large" else kind)

    def with_runs(self, base: Case | None, runs_for: Callable[[Operands], Runs]) -> Iterator[Case]:
        """One case, or several where the base has fewer rows than there are runs."""
        if not base or not Operands(self.op, base).main:
            return
        operands = Operands(self.op, base)
        runs = runs_for(operands)
        cheap = base.kind != "large" and (self.track != "int" or operands.main[0]["dtype"] == "int64")
        for _ in range(len(runs) if cheap and operands.selects else 3 if cheap else 2):
            case = copy_of(base)
            (operands := Operands(self.op, case)).lay_runs(runs)
            laid = operands.main[0]["values"].get("runs", [])
            if any(value is not None for *_, value in laid):
                yield replace(case, kind="large" if base.kind == "large" else "special")
            runs = runs[len(laid) :]

    def retyped(self, base: Case, dtype: str) -> Case | None:
        """An integer case with its data in another dtype."""
        case, old = copy_of(base), next(iter(Operands(self.op, base).main), base.layouts()[0])["dtype"]
        given = self.op.named(case.args, case.kwargs)
        numbers = [given.get(param.name) for param in self.op.params if param.type.startswith(("Scalar", "Tensor"))]
        if dtype == "uint8" and any(type(number) is int and number < 0 for number in leaves(numbers)):
            return None  # eager wraps such a number in some ops, and not in others
        for name, value in given.items():
            for layout in layouts(value):
                if layout["dtype"] == old and name not in ("index", "indices", "mask", "condition"):
                    layout["dtype"] = dtype
                del layout["values"]
        with suppress(InputError):
            return with_recipes(self.op, replace(case, forward=None))
        return None

    def by_element(self) -> Iterator[Case]:
        """Every combination of the operands' special values, and of their limits."""
        pairs_up = works_by_element(self.op) or ("_loss" in self.op.stem and "nll" not in self.op.stem)
        if not (pairs_up or "cross_entropy" in self.op.stem) or "margin" in self.op.stem or "ctc" in self.op.stem:
            return
        for base in self._with_each_mode():
            if self.track == "int":
                for dtype in INTEGER_DTYPES:
                    yield from self.changed(self.retyped(base, dtype), integer_combinations)
            else:
                for change in (special_combinations, limit_combinations, far_combinations):
                    yield from self.changed(base, change, "special")

    def by_cast(self, cases: list[Case]) -> Iterator[Case]:
        """Results in a narrower dtype: integers wrap, and floats round or overflow."""
        if not any(param.name == "dtype" and param.keyword_only for param in self.op.params):
            return
        if self.track == "int" and self.op.stem in ("_to_copy", "sum", "nansum", "cumsum", "prod", "cumprod"):
            change = integer_combinations if self.op.stem == "_to_copy" else _close_and_large
            for case in self.changed(self.retyped(self.bases[0], "int64"), change, "promotion"):
                for dtype in ("int32", "int8", "uint8"):
                    yield replace(case, kwargs=case.kwargs | {"dtype": {"dtype": dtype}})
        elif self.op.stem == "_to_copy":
            casts = [case for case in cases if case.kind == "promotion"]
            source, base = self.bases[0].layouts()[0]["dtype"], self.bases[0]
            done = {source, *(case.kwargs["dtype"]["dtype"] for case in casts)}
            missing = [
                replace(base, kwargs={"dtype": {"dtype": it}}, kind="promotion") for it in FLOATS if it not in done
            ]
            yield from missing
            for case, change in product(casts + missing, (special_combinations, limit_combinations)):
                yield from self.changed(case, change)

    def long(self) -> Iterator[Case]:
        """A kernel often has a second way, with a grid of its own, for operands that broadcast."""
        for case in long_cases(self.op, self.bases, self.check):
            shape = case.layouts()[0]["shape"]
            if works_by_element(self.op) and not self.op.backward and shape == [PAST_GRID, 2]:
                shapes = ((shape, [2]), (shape[::-1], [2, 1]))
                if broadcasts := [made for pair in shapes if (made := self._broadcasting(case, *pair))]:
                    yield from broadcasts
                    continue
            yield case

    def _broadcasting(self, base: Case, whole: list[int], part: list[int]) -> Case | None:
        case = copy_of(base)
        tensors = [layout for layout in case.layouts() if layout["shape"]]
        for layout in tensors:
            layout["shape"] = part if layout is tensors[-1] else whole
        return self.check(case) if len(tensors) > 1 and "[]" not in self.op.signature else None

    def _with_each_mode(self) -> Iterator[Case]:
        """A base for each setting of the arguments that choose a formula, with room for every combination."""
        modes: dict[str, Case] = {}
        for base in sorted(self.bases, key=lambda it: (sum(not t["shape"] for t in it.layouts()), it.kind != "plain")):
            arguments = self.op.defaults | self.op.named(base.args, base.kwargs)
            full = len(base.layouts()) >= len(self.bases[0].layouts()) or "[]" in self.op.signature
            if full and not arguments.get("reduction"):
                modes.setdefault(str([it for it in arguments.values() if isinstance(it, str | bool)]), base)
        for base in list(modes.values())[:3]:
            case = copy_of(base)
            for layout in case.layouts():
                layout["shape"] = layout["shape"] and [11, 131 if len(Operands(self.op, base).free) > 2 else 31]
            with suppress(InputError):
                resizing = Resizing(self.op, base)
                resizing.case = case
                yield resizing.finished()

    def by_row(self) -> Iterator[Case]:
        """Runs of special values along the rows that an op reduces, and other scales."""
        if works_by_element(self.op):
            return
        rows = list(self._with_rows())
        for number, (base, at) in enumerate(rows):
            short, row = (stretched(self.op, base, at, size, self.check, ROWS) for size in (19, ROW))
            if self.track == "int":
                for dtype in INTEGER_DTYPES[: 1 if number else None]:
                    yield from self.with_runs(row and self.retyped(row, dtype), integer_runs)
                    yield from self.changed(row and self.retyped(row, dtype), _close_and_large, "scale")
                continue
            # On a GPU, eager sorts longer rows by their bits, so that the sign of a NaN matters.
            for case in self.with_runs(short if self.op.stem in SORTS else row, nan_runs):
                yield next(self.changed(case, _among_infinities), case)
            yield from self.with_runs(row, infinite_runs)
            yield from self.with_runs(row, finite_runs)
            if not number:
                yield from self.changed(row, _signed_zeros)
                yield from self._with_long_rows(base, at)
        base = (rows and stretched(self.op, rows[0][0], rows[0][1], ROW, self.check, ROWS)) or self.bases[0]
        if self.track == "int":
            for dtype in INTEGER_DTYPES[: 0 if rows else 2]:
                yield from self.changed(self.retyped(base, dtype), _close_and_large, "scale")
        else:
            for change in (hard.large, hard.small, _past_float16, *([_far_above] if rows else [])):
                yield from self.changed(base, change, "scale")
            for change in () if rows else (_specials_in_every_operand, _masked_windows):
                yield from self.changed(base, change)

    def by_wide_sums(self) -> Iterator[Case]:
        """For ops whose `_past_float16` case has a result too large to be fair, or a window too small to overflow."""
        if self.track != "f16" or self.op.backward:
            return
        if self.op.stem in ("var", "var_mean") or "batch_norm" in self.op.stem:
            rows = (stretched(self.op, base, at, ROW, self.check, ROWS) for base, at in self._with_rows())
            yield from filter(None, (self.check(case) for it in rows for case in self.changed(it, _outliers, "scale")))
        elif self.op.stem == "avg_pool2d":
            wide = (base for base in self.bases if math.prod(base.args[1]) >= WIDE_WINDOW)
            cases = (self.check(case) for base in wide for case in self.changed(base, _past_float16, "scale"))
            yield from islice(filter(None, cases), 1)

    def _with_long_rows(self, base: Case, at: int) -> Iterator[Case]:
        if runs := long_runs(Operands(self.op, base)):
            yield from self.with_runs(stretched(self.op, base, at, PAST_GRID, self.check, len(runs)), long_runs)
        for param in (param for param in self.op.params if param.name == "k"):
            if row := stretched(self.op, base, at, 2 * LARGE_K, self.check):
                yield from filter(None, [with_argument(self.op, row, param, LARGE_K, "large")])

    def _with_rows(self) -> Iterator[tuple[Case, int]]:
        """A base and the number of its reduced axis: along the last dimension, along another, and in other modes."""
        seen: set[Any] = set()
        for base in sorted(self.bases, key=self._reduces_another_dimension):
            resizing = Resizing(self.op, base)
            along = [at for at, axis in enumerate(resizing.axes) if axis.role == "along"]
            arguments = Operands(self.op, base).arguments
            has_rows = len(along) < len(resizing.axes) or not {"dim"} & arguments.keys()
            if along and has_rows and arguments.get("k") != 0:
                features = {is_last(resizing.axes[along[-1]], resizing)}
                features |= {(name, arguments[name]) for name in MODES if name in arguments}  # type: ignore[misc]
                if features - seen and len(seen) < 6:
                    seen |= features
                    yield base, along[-1]

    def _reduces_another_dimension(self, base: Case) -> bool:
        resizing = Resizing(self.op, base)
        return not any(axis.role == "along" and is_last(axis, resizing) for axis in resizing.axes)

    def by_position(self) -> Iterator[Case]:
        for change, setting in POSITION_CHANGES:
            modes: dict[str, Case] = {}
            for base in sorted(self.bases, key=_has_few_positions):
                if (made := next(self.changed(base, change), None)) and largest(base) >= 8:
                    arguments = Operands(self.op, base).arguments
                    modes.setdefault(str([_summary(arguments.get(name)) for name in setting.split()]), made)
            yield from list(modes.values())[:6]


def _summary(value: Any) -> Any:
    return "tensor" if isinstance(value, dict) else value


def _close_and_large(operands: Operands) -> None:
    """Integers that differ only in their last bits, and whose sums and products wrap."""
    if operands.op.stem in ("prod", "cumprod"):
        combine([operands.case.layouts()], lambda *_: [3, 1, 5, 7, 1, 11, 3])
    for layout in operands.all:
        if layout["dtype"] not in ("bool", "int16", "int8", "uint8") or operands.op.stem in PRODUCTS:
            start = torch.iinfo(getattr(torch, layout["dtype"].replace("bool", "uint8"))).max // 2
            layout["values"] = integers(start - 20, start + 20)


def _among_infinities(operands: Operands) -> None:
    """A NaN must win against infinity too."""
    for layout in operands.main if operands.selects else ():
        layout["values"] |= {"mix": [INF, -INF], "share": 0.3}


def _signed_zeros(operands: Operands) -> None:
    """They tie, though their bits differ."""
    if operands.op.stem in FIRST_WINS and any(it and it["dtype"] == "int64" for it in operands.case.results):
        combine([operands.main], lambda *_: [0.0, -0.0, -0.0])


def _far_above(operands: Operands) -> None:
    """The mirror of `hard.large`, for ops that look for the least element."""
    if operands.selects and operands.main:
        f16 = operands.main[0]["dtype"] == "float16"
        spread(operands.main, *((3e4, 3e3) if f16 else (3e12, 3e11)), elementwise=False)


def _past_float16(operands: Operands) -> None:
    """Values whose sums or squares overflow float16, although the result does not."""
    stem = operands.op.stem
    if any(name in stem for name in (*NORMS, "mean", "avg_pool", "norm", "std")) and not operands.op.backward:
        spread(operands.main, *((0, 300) if "norm" in stem or "std" in stem else (6000, 100)), elementwise=False)


def _outliers(operands: Operands) -> None:
    """A few values whose squares overflow float16, in a row whose variance is far from that."""
    for layout in operands.main:
        layout["values"] = normal(0, 30) | {"mix": [300.0, -300.0], "share": 0.02}


def _specials_in_every_operand(operands: Operands) -> None:
    """For ops that move values: a mask applied by multiplying would spread them."""
    for layout in filter(is_float, operands.all if operands.selects and operands.takes_nan else ()):
        limits = torch.finfo(getattr(torch, layout["dtype"]))
        pooled = "pool" in operands.op.stem
        mix = [limits.min] if pooled else [NAN, INF, NEGATIVE_NAN, -INF, limits.max, limits.min, limits.tiny]
        layout["values"] |= {"mix": mix, "share": 0.9}


def _masked_windows(operands: Operands) -> None:
    if operands.selects and "_pool" in operands.op.stem:
        combine([operands.main], lambda *_: [-INF])
