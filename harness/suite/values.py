"""Draws a case's values from a key. Nothing here touches a global random generator.

A recipe is a dict whose `draw` is one of:
    normal     `mean`, `scale`
    uniform    `low`, `high`
    integers   `low` to `high` - 1, times `step`
    distinct   `count` integers from `first` (or 0) on, none twice within `dims`
    offsets    where bags begin in a list of `count` items; with `closed`, the last is `count`
    ends       where groups end among `count` items, at multiples of `step`; each is empty by the chance `empty`
    mask       which keys each row sees, as bools or, with `hidden`, as a bias; a row sees none by the chance `blind`
    dominant   well-conditioned square matrices; with `definite`, symmetric positive definite
    each       the values `of` a list in turn, from any of them on, each `pace` times
    saved      `output` of the case's forward call, in which `argument` stands for the case's tensor at that `position`
    out        anything, shaped like `output` of the functional `op`
The first three take `signed` (a random sign), `sorted` (along the last dimension), `mix` and `share` (those values in
that share of places), `stray` and `chance` (that value in each place by that chance) and `vary` (a new mean and
scale for every key). They also take `runs`, which the rows `along` some dimensions get in turn, from any of them on.
A run is a value, or None, and the shares of the row at which it starts and stops; it covers at least one element.
In a list of values, "-nan" is the NaN that has every bit set: its sign, and those that a rounding carries out of.
"""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from harness.ops.calls import Call, decode, decode_call, leaves
from harness.ops.tensors import INTEGERS_OF_SIZE
from harness.suite.cases import Case, Layout, layouts, numel, strides
from harness.suite.eager import run_eager

CPU = torch.device("cpu")
DRAWN_ON_HOST = 1 << 20  # elements; larger tensors are drawn on their device
AT_ONCE = 1 << 26  # elements, which bounds the memory of a refill
TABLE = 1 << 16  # values, so that any 16 random bits pick one
PICKS = 1 << 13  # at a time, so that temporaries stay in the cache
INDEPENDENT = ("normal", "uniform", "integers")
ANYTHING = {"draw": "integers", "low": 1, "high": 100}


class Source:
    """Random numbers for one key. On the host they depend on all of it; a GPU's generator takes 64 bits."""

    def __init__(self, key: bytes, device: torch.device) -> None:
        digest = hashlib.sha256(key).digest()
        self.device = device
        self.host = np.random.Generator(np.random.PCG64(np.frombuffer(digest, np.uint32)))
        self.generator = None
        self.varied: dict[int, dict[str, Any]] = {}
        if device.type != "cpu":
            self.generator = torch.Generator(device).manual_seed(int.from_bytes(digest[:8]))

    def settled(self, recipe: dict[str, Any]) -> dict[str, Any]:
        """A recipe that varies, with the mean and scale that it has for every call of this key."""
        if "vary" not in recipe:
            return recipe
        if id(recipe) not in self.varied:
            first, second = self.host.random(2).tolist()
            if recipe["draw"] == "normal":
                scale = recipe["scale"] * 4**-first
                chosen = {"scale": scale, "mean": recipe["mean"] + recipe["vary"] * scale * (2 * second - 1)}
            else:
                third = (recipe["high"] - recipe["low"]) / 3
                chosen = {"low": recipe["low"] + first * third, "high": recipe["high"] - second * third}
            self.varied[id(recipe)] = recipe | chosen
        return self.varied[id(recipe)]

    def normal(self, shape: Sequence[int]) -> torch.Tensor:
        return torch.from_numpy(self.host.standard_normal(tuple(shape), np.float32))

    def uniform(self, shape: Sequence[int]) -> torch.Tensor:
        if self.generator:
            return torch.rand(shape, device=self.device, generator=self.generator)
        return torch.from_numpy(self.host.random(tuple(shape), np.float32))

    def integers(self, shape: Sequence[int], low: int, high: int) -> torch.Tensor:
        if self.generator:
            return torch.randint(low, high, shape, device=self.device, generator=self.generator)
        return torch.from_numpy(self.host.integers(low, high, tuple(shape)))


def draw(case: Case, key: bytes, device: torch.device | str) -> Call:
    """One call. Raises Unsupported where eager refuses the forward call that it depends on."""
    device = torch.device(device)
    wanted = case.layouts()
    small = all(storage_size(layout) <= DRAWN_ON_HOST for layout in wanted)
    source = Source(key, CPU if small else device)
    tensors = [
        None if layout["values"]["draw"] in ("saved", "out") else _tensor(layout, source, device) for layout in wanted
    ]
    if case.forward:
        results = _forward(case.forward, tensors, source, device)
        for position, layout in _drawn_as("saved", wanted):
            result = results[layout["values"]["output"]]
            tensors[position] = _tensor(_like(result, layout), source, device).copy_(result)
    if outs := _drawn_as("out", wanted):
        inputs = {name: value for name, value in case.kwargs.items() if not _drawn_as("out", list(layouts(value)))}
        call = _call(case.args, inputs, tensors, device).map(torch.clone)  # batch norm writes its running statistics
        results = list(leaves(run_eager(outs[0][1]["values"]["op"], call)))
        for position, layout in outs:
            result = results[layout["values"]["output"]]  # None where a GPU skips an output that was not asked for
            like = layout | {"values": ANYTHING} if result is None else _like(result, layout)
            tensors[position] = _tensor(like, source, device)
    return _call(case.args, case.kwargs, tensors, device)


def refill(case: Case, key: bytes, storages: Sequence[torch.Tensor]) -> None:
    """New values for K calls. Each of `draw`'s tensors has one [K, storage elements] tensor in `storages`."""
    if not storages:
        return
    device = storages[0].device
    source, wanted = Source(key, device), case.layouts()
    for layout, storage in zip(wanted, storages, strict=True):
        if layout["values"]["draw"] != "saved":
            filled = {**layout, "values": ANYTHING} if layout["values"]["draw"] == "out" else layout
            for rows in storage.split(max(1, AT_ONCE // max(1, storage.shape[1], _shuffled(filled)))):
                (_fill_from_table if _suits_a_table(rows, filled) else _fill)(rows, filled, source)
    if case.forward:
        saved = dict(_drawn_as("saved", wanted))
        for rows_of_call in zip(*storages, strict=True):
            tensors = [None if at in saved else _view(row, wanted[at]) for at, row in enumerate(rows_of_call)]
            results = _forward(case.forward, tensors, source, device)
            for position, layout in saved.items():
                result = results[layout["values"]["output"]]
                _view(rows_of_call[position], _like(result, layout)).copy_(result)


def without_memory(case: Case) -> Call:
    """The call on meta tensors."""

    def tensor(layout: Layout) -> torch.Tensor:
        return _view(torch.empty(storage_size(layout), dtype=getattr(torch, layout["dtype"]), device="meta"), layout)

    return decode_call(case.args, case.kwargs, tensor, torch.device("meta"))


def storage_size(layout: Layout) -> int:
    offset: int = layout.get("offset", 0)
    if "stride" not in layout or numel(layout) == 0:
        return offset + numel(layout)
    last: int = sum((size - 1) * stride for size, stride in zip(layout["shape"], layout["stride"], strict=True))
    return offset + last + 1


def _shuffled(layout: Layout) -> int:
    """Distinct integers are cut from a shuffle of all that are possible, which can be far larger than the tensor."""
    recipe = layout["values"]
    if recipe["draw"] != "distinct":
        return 0
    others = (size for dim, size in enumerate(layout["shape"]) if dim not in recipe["dims"])
    return int(recipe["count"] * math.prod(others))


def _drawn_as(kind: str, wanted: list[Layout]) -> list[tuple[int, Layout]]:
    return [(position, layout) for position, layout in enumerate(wanted) if layout["values"]["draw"] == kind]


def _call(args: list[Any], kwargs: dict[str, Any], tensors: Sequence[Any], device: torch.device) -> Call:
    remaining = iter(tensors)
    return decode_call(args, kwargs, lambda _: next(remaining), device)


def _like(result: torch.Tensor, layout: Layout) -> Layout:
    """The stored layout, corrected by what eager gave here: shapes and dtypes of saved tensors differ by device."""
    kept = layout if layout["shape"] == list(result.shape) else {"shape": list(result.shape)}
    return {**kept, "dtype": str(result.dtype).removeprefix("torch."), "values": ANYTHING}


def _forward(forward: dict[str, Any], tensors: Sequence[Any], source: Source, device: torch.device) -> list[Any]:
    def tensor(layout: Layout) -> Any:
        recipe = layout["values"]
        if recipe["draw"] != "argument":
            return _tensor(layout, source, device)
        given = tensors[recipe["position"]]
        return given.clone() if recipe.get("written") else given.contiguous()

    return list(leaves(run_eager(forward["op"], Call(decode(forward["args"], tensor, device), {}))))


def _tensor(layout: Layout, source: Source, device: torch.device) -> torch.Tensor:
    storage = torch.empty((1, storage_size(layout)), dtype=getattr(torch, layout["dtype"]), device=source.device)
    _fill(storage, layout, source)
    return _view(storage.to(device, non_blocking=True), layout).detach()


def _view(row: torch.Tensor, layout: Layout) -> torch.Tensor:
    return row.as_strided(layout["shape"], strides(layout), row.storage_offset() + layout.get("offset", 0))


def _fill(storage: torch.Tensor, layout: Layout, source: Source) -> None:
    """Fill one row of `storage` for each call, the gaps between a strided tensor's elements too."""
    recipe = source.settled(layout["values"])
    if storage.numel() == 0:
        return
    if recipe["draw"] in INDEPENDENT:
        _fill_independently(storage, recipe, source)
        if not recipe.keys() & {"sorted", "runs"}:
            return
    else:
        storage.zero_()
    if numel(layout) == 0:
        return
    # An expanded dimension has one stored element.
    shape = [size if stride else 1 for size, stride in zip(layout["shape"], strides(layout), strict=True)]
    offset = storage.storage_offset() + layout.get("offset", 0)
    view = storage.as_strided([len(storage), *shape], [storage.stride(0), *strides(layout)], offset)
    if "runs" in recipe:
        _lay_runs(view, recipe, source)
    elif recipe["draw"] == "each":
        turns = torch.arange(view.numel(), device=view.device) // recipe["pace"] + int(source.host.integers(1 << 30))
        view.copy_(_listed(recipe["of"], view)[turns % len(recipe["of"])].view(view.shape))
    else:
        view.copy_(view.sort().values if recipe.get("sorted") else _structured(list(view.shape), recipe, source))


def _listed(values: list[Any], like: torch.Tensor) -> torch.Tensor:
    listed = torch.tensor([math.nan if value == "-nan" else value for value in values], dtype=like.dtype)
    bits = listed.view(INTEGERS_OF_SIZE[like.element_size()])  # a conversion may drop the sign of a NaN
    for at in (at for at, value in enumerate(values) if value == "-nan"):
        bits[at] = -1
    return listed.to(like.device)


def _lay_runs(view: torch.Tensor, recipe: dict[str, Any], source: Source) -> None:
    """The first dimension counts calls. Rows take the runs in turn, so each run is one strided assignment."""
    along = [dim + 1 for dim in recipe["along"]]
    moved = view.movedim(along, list(range(-len(along), 0)))
    length, runs = math.prod(moved.shape[-len(along) :]), recipe["runs"]
    rows = moved.reshape(-1, length)  # a copy, where the rows have no one stride
    first, values = int(source.host.integers(len(runs))), _listed([run[2] or 0 for run in runs], view)
    for at, (start, stop, value) in enumerate(runs):
        if value is not None:
            begin = min(math.ceil(start * length), length - 1)
            run = rows[(first + at) % len(runs) :: len(runs), begin : max(begin + 1, int(stop * length))]
            run.copy_(values[at])
    if rows.data_ptr() != view.data_ptr():
        moved.copy_(rows.view(moved.shape))


def _suits_a_table(storage: torch.Tensor, layout: Layout) -> bool:
    recipe = layout["values"]
    independent = recipe["draw"] in INDEPENDENT and not recipe.keys() & {"sorted", "runs", "stray"}
    return independent and storage.is_cpu and storage.numel() > 2 * TABLE


def _fill_from_table(storage: torch.Tensor, layout: Layout, source: Source) -> None:
    """On a CPU, drawing a number takes longer than most ops spend on it. Picking from a fresh table does not."""
    table = storage.new_empty((1, TABLE))
    recipe = source.settled(layout["values"])
    _fill_independently(table, {key: value for key, value in recipe.items() if key != "mix"}, source)
    bits = INTEGERS_OF_SIZE[storage.element_size()]
    choices = table.view(bits).numpy()[0]
    for row in storage.view(bits).numpy():
        for start in range(0, len(row), PICKS):
            piece = row[start : start + PICKS]
            picks = source.host.bit_generator.random_raw(-(-len(piece) // 4)).view(np.uint16)
            choices.take(picks[: len(piece)], out=piece, mode="clip")
    if "mix" in recipe:
        _mix_evenly(storage, recipe, source)


def _fill_independently(storage: torch.Tensor, recipe: dict[str, Any], source: Source) -> None:
    shape = storage.shape
    if recipe["draw"] == "integers":
        values = source.integers(shape, recipe["low"], recipe["high"])
        values = values * recipe["step"] if "step" in recipe else values
    elif recipe["draw"] == "normal" and source.generator:
        values = storage.normal_(recipe["mean"], recipe["scale"], generator=source.generator)  # no temporary
    elif recipe["draw"] == "normal":
        values = source.normal(shape).mul_(recipe["scale"]).add_(recipe["mean"])
    else:
        values = source.uniform(shape).mul_(recipe["high"] - recipe["low"]).add_(recipe["low"])
    if recipe.get("signed"):
        values = torch.where(source.uniform(shape) < 0.5, -values, values)
    if "stray" in recipe:
        values = values.masked_fill(source.uniform(shape) < recipe["chance"], recipe["stray"])
    if values is not storage:
        storage.copy_(values)
    if "mix" in recipe and source.generator:
        _mix_evenly(storage, recipe, source)
    elif "mix" in recipe:
        mix = _listed(recipe["mix"], storage)
        count = math.ceil(recipe["share"] * shape[1])
        for row in storage:
            places = torch.from_numpy(source.host.choice(shape[1], count, replace=False))
            turns = (torch.arange(count) + int(source.host.integers(len(mix)))) % len(mix)
            row[places] = mix[turns]


def _mix_evenly(storage: torch.Tensor, recipe: dict[str, Any], source: Source) -> None:
    """One place in each stretch of a row. That needs no shuffle, and no two writes race."""
    mix, count = _listed(recipe["mix"], storage), math.ceil(recipe["share"] * storage.shape[1])
    stretch, shape = storage.shape[1] // count, (len(storage), count)
    # The stretches end where the row does, since a kernel's last block is its likeliest to differ.
    starts = torch.arange(storage.shape[1] - count * stretch, storage.shape[1], stretch, device=storage.device)
    storage.scatter_(1, starts + source.integers(shape, 0, stretch), mix[source.integers(shape, 0, len(mix))])


def _structured(shape: list[int], recipe: dict[str, Any], source: Source) -> torch.Tensor:
    """Values that depend on each other. The first dimension counts calls."""
    if recipe["draw"] == "distinct":
        within = [dim + 1 for dim in recipe["dims"]]
        others = [dim for dim in range(len(shape)) if dim not in within]
        order = source.uniform([*(shape[dim] for dim in others), recipe["count"]]).argsort(stable=True)
        chosen: torch.Tensor = order[..., : math.prod(shape[dim] for dim in within)] + recipe.get("first", 0)
        return chosen.reshape([shape[dim] for dim in others + within]).movedim(list(range(len(shape))), others + within)
    if recipe["draw"] == "offsets":
        starts = source.integers(shape, 0, max(1, recipe["count"])).sort().values
        starts[:, 0] = 0
        if recipe["closed"]:
            starts[:, -1] = recipe["count"]
        return starts
    if recipe["draw"] == "ends":
        sizes = (source.uniform(shape) + 0.5) * (source.uniform(shape) >= recipe["empty"]) + 1e-6
        shares: torch.Tensor = sizes.double().cumsum(1)
        return (shares / shares[:, -1:]).mul_(recipe["count"] // recipe["step"]).round_().mul_(recipe["step"])
    size = shape[-1]
    if recipe["draw"] == "mask":
        # A window around one key, so that whole blocks at either end of a row are hidden.
        rows = [*shape[:-1], 1]
        distance = (torch.arange(size, device=source.device) - source.integers(rows, 0, size)).abs()
        seen = (distance == 0) | ((distance < source.uniform(rows) * size) & (source.uniform(shape) < 0.8))
        seen &= source.uniform(rows) >= recipe["blind"]
        return (4 * source.uniform(shape) - 2).where(seen, recipe["hidden"]) if "hidden" in recipe else seen
    noise: torch.Tensor = (source.uniform(shape) - 0.5) / math.sqrt(size)
    return (noise + noise.mT if recipe.get("definite") else 2 * noise) + 2 * torch.eye(size, device=source.device)
