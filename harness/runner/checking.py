"""Calls a kernel on one case, and looks for the broken rules that show only from inside the runner."""

import itertools
from contextlib import suppress
from typing import Any

import torch

from harness.ops.binding import Function, outputs_of, written_tensors
from harness.ops.calls import Call, schema
from harness.ops.huge import enlarged, last_blocks
from harness.ops.layout import Layout
from harness.ops.poison import POISONS
from harness.ops.schema import Op
from harness.ops.tensors import Form, from_bytes, layout_of, storage_bytes, synchronize, to_bytes, view
from harness.protocol.requests import CallOnHuge
from harness.runner.guards import BESIDE_OUTPUTS, Guarded, overrun
from harness.runner.kernel import Objection, WatchedKernel, check_outputs


def run_case(kernel: WatchedKernel, op: Op, forms: tuple[Form, ...], data: memoryview) -> tuple[tuple[Any, ...], bytes]:
    """Two calls, with other values at the same addresses and another poison. Both answers go back."""
    memory = [Guarded(size, kernel.device) for size in forms[0].sizes]
    described, sent = [], []
    earlier: list[tuple[torch.Tensor, bytes]] = []
    for pattern, form in enumerate(forms):
        # An out= tensor's size can depend on the values, and a call can resize an empty one.
        memory = [
            old if old.size == size > 0 else Guarded(size, kernel.device)
            for old, size in zip(memory, form.sizes, strict=True)
        ]
        given, data = split_storages(data, form)
        call = form.call([it.storage for it in memory], kernel.device)
        inputs, written = call.tensors(), {id(tensor) for tensor in written_tensors(op, call)}
        with kernel.fallbacks.excusing():
            for guarded, content, tensor in zip(memory, given, inputs, strict=True):
                guarded.write(content, (BESIDE_OUTPUTS if id(tensor) in written else POISONS)[pattern])
        kernel.fallbacks.written.clear()
        # PyTorch may be handed an input with nothing in it.
        nothing_to_do = any(not tensor.numel() for tensor in inputs)
        with kernel.poison.using(pattern), kernel.fallbacks.excusing(nothing_to_do):
            returned = kernel.call(op, call)
        outputs = outputs_of(op, call, returned)
        with kernel.fallbacks.excusing():
            check_structure(op, returned)
            check_outputs(op, call, outputs, kernel.device)
            # Read at once, as the next op in a model would: work put off until later is missing.
            contents = [(out, to_bytes(out)) for out in outputs if isinstance(out, torch.Tensor)]
            synchronize(kernel.device)
            check_inputs(op, call, form, given)
            check_guards(memory, kernel.poison.guarded, outputs)
            if any(to_bytes(output) != content for output, content in earlier):
                raise Objection("an output of an earlier call changed during a later call")
        earlier = [(output, content) for output, content in contents if not shares_memory(output, memory)]
        described.append([describe(output) for output in outputs])
        sent += [content for _, content in contents]
    return tuple(described), b"".join(sent)


def run_huge_case(
    kernel: WatchedKernel, request: CallOnHuge, data: memoryview, spare: torch.Tensor | None
) -> tuple[tuple[Any, ...], bytes]:
    op, device = request.op, kernel.device
    with kernel.fallbacks.excusing():
        storages = [content.to(device).untyped_storage() for content in split_storages(data, request.small)[0]]
        call = enlarged(request.small.call(storages, device), request.big, device, spare)
    outputs = outputs_of(op, call, kernel.call(op, call))
    with kernel.fallbacks.excusing():
        check_outputs(op, call, outputs, device)
        blocks = last_blocks(outputs, request.blocks)
        return (tuple(map(describe, blocks)),), b"".join(to_bytes(it) for it in blocks if torch.is_tensor(it))


def call_on_meta_tensors(function: Function, forms: tuple[Form, ...]) -> None:
    meta = torch.device("meta")
    for form in forms:
        call = form.call([torch.UntypedStorage(size, device=meta) for size in form.sizes], meta)
        with suppress(Exception):  # as when the kernel reads a value
            function(*call.args, **call.kwargs)


def split_storages(data: memoryview, form: Form) -> tuple[list[torch.Tensor], memoryview]:
    """The bytes of each of a call's storages, and the rest of the data."""
    ends = list(itertools.accumulate(form.sizes, initial=0))
    return [from_bytes(data[start:end]) for start, end in itertools.pairwise(ends)], data[ends[-1] :]


def describe(output: Any) -> Any:
    return layout_of(output) if isinstance(output, torch.Tensor) else output


def shares_memory(tensor: torch.Tensor, memory: list[Guarded]) -> bool:
    return any(0 <= tensor.data_ptr() - it.storage.data_ptr() < it.size for it in memory)


def check_guards(inputs: list[Guarded], allocated: list[Guarded], outputs: list[Any]) -> None:
    if not (found := overrun(inputs + allocated)):
        return
    memory, where = found
    names = [f"output {at}" for at, out in enumerate(outputs) if torch.is_tensor(out) and shares_memory(out, [memory])]
    names += [f"tensor argument {at}" for at, it in enumerate(inputs) if it is memory]
    raise Objection(f"wrote {where} of {names[0] if names else 'a tensor that it allocated'}")


def check_structure(op: Op, returned: Any) -> None:
    results = schema(op.name).returns
    several = len(results) > 1 or any(isinstance(result.type, torch.ListType) for result in results)
    if results and several != isinstance(returned, list | tuple):
        wanted = "a tuple or list" if several else "one value"
        raise Objection(f"returned {type(returned).__name__}, where the op returns {wanted}")


def check_inputs(op: Op, call: Call, form: Form, given: list[torch.Tensor]) -> None:
    written = {id(tensor) for tensor in written_tensors(op, call)}
    for number, (tensor, layout, before) in enumerate(zip(call.tensors(), form.layouts, given, strict=True)):
        if id(tensor) in written and (not layout.span or tensor.shape != layout.shape):
            continue  # an out= tensor may be resized: the referee judges its shape, where that is specified
        if layout_of(tensor, int(tensor.storage_offset())) != layout:
            raise Objection(f"changed the shape or strides of tensor argument {number}")
        after = storage_bytes(tensor).cpu()
        if id(tensor) in written and len(after) == len(before):
            after = without_elements(after.clone(), layout)
            before = without_elements(before, layout)
        if after.numpy().tobytes() != before.numpy().tobytes():
            if id(tensor) in written:
                raise Objection(f"changed memory outside the elements of tensor argument {number}")
            raise Objection(f"changed tensor argument {number}, which the op only reads")


def without_elements(storage: torch.Tensor, layout: Layout) -> torch.Tensor:
    view(storage.untyped_storage(), layout).zero_()
    return storage
