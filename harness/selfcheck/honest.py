"""Implementations that are right, and reach their answers by other routes than eager's."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch._decomp import decomposition_table

from harness.binding import outputs_of
from harness.calls import Call, overload
from harness.referee.answers import Answer, Unsupported
from harness.referee.answers.reference import SELECTORS, changed, evaluate, is_float, widened
from harness.suite.index import Op, load_suite

# The answer to these is defined by the dtype's own limits or spacing, so a wider dtype gives another.
OF_THE_DTYPE = {"nextafter", "nan_to_num"}
# Ops whose decomposition in PyTorch is not itself right on every case, with what it gets wrong.
FLAWED_DECOMPOSITIONS: dict[str, str] = {
    "max_pool2d_with_indices": "a window of -inf gets an index in the padding",
}


def honest_outputs(answer: Answer, decompose: bool) -> Iterator[tuple[str, list[Any]]]:
    """Each route's name and outputs. They run on the host, so on a GPU they share no code with eager."""
    op, call = _functional(answer)
    call = call.map(torch.Tensor.cpu)
    with suppress(Unsupported):
        yield "float64 then cast", _cast(_in_wider(op, call, answer, torch.float64), answer)
    decomposition = decomposition_table.get(overload(op.name))
    if decompose and decomposition and op.stem not in FLAWED_DECOMPOSITIONS.keys() | OF_THE_DTYPE:
        wide = widened(op, call.map(torch.clone), torch.float32)
        try:
            returned = decomposition(*wide.args, **wide.kwargs)
        except Exception:  # decompositions cover fewer calls than eager does, and refuse the rest in every way
            return
        if returned is not NotImplemented:
            yield "PyTorch's decomposition", _cast(outputs_of(op, wide, returned), answer)


def timed_outputs(answer: Answer) -> list[Any]:
    """On the device, for the size of timed shapes, and in the next wider dtype."""
    op, call = _functional(answer)
    halves = all(tensor.element_size() == 2 for tensor in answer.eager if is_float(tensor))
    return _cast(_in_wider(op, call, answer, torch.float32 if halves else torch.float64), answer)


def _functional(answer: Answer) -> tuple[Op, Call]:
    op = load_suite().ops[answer.op.functional]
    names = {param.name for param in op.params}
    return op, Call(answer.call.args, {name: value for name, value in answer.call.kwargs.items() if name in names})


def _in_wider(op: Op, call: Call, answer: Answer, dtype: torch.dtype) -> list[Any]:
    def longer(name: str, tensor: torch.Tensor) -> torch.Tensor:
        stays = tensor.is_floating_point() or tensor.dtype == torch.bool or name in SELECTORS
        return tensor if stays else tensor.long()

    if op.stem not in OF_THE_DTYPE:
        becomes_float = any(map(is_float, answer.eager)) and not any(map(is_float, call.tensors()))
        with suppress(Unsupported):
            return evaluate(op, widened(op, changed(op, call, longer), dtype, becomes_float))
    return evaluate(op, call)


def _cast(outputs: list[Any], answer: Answer) -> list[Any]:
    pairs = zip(outputs, answer.eager, strict=True)
    return [ours if ours is None or eager is None else ours.to(eager.dtype) for ours, eager in pairs]
