"""What the referee may ask of a runner. No request holds a seed or an answer."""

import json
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from harness.ops.schema import Op
from harness.ops.tensors import Form
from harness.results import DeviceType, Record


class SharedArena(Record):
    """How to map an arena. A file descriptor comes with it: of the memory on a CPU, of the signals on a GPU."""

    size: int
    outputs_at: int
    cuda_handle: str | None = None


class Setup(Record):
    """What a runner is started with."""

    device: DeviceType
    graphs: bool  # whether it will capture CUDA graphs
    arena: SharedArena | None


class Load(Record):
    """Import a kernel, and answer with `Loading`. A runner that is never asked to is the clean one, and runs eager."""

    do: Literal["load"] = "load"
    op: Op
    path: str
    function: str
    helpers: tuple[str, ...]
    reference: bool = False  # it is our own torch.compile backend, which may use PyTorch


class CallOnCase(Record):
    """Call the kernel once for each form, and answer with `Called`. The bytes of every input storage follow."""

    do: Literal["check"] = "check"
    op: Op
    forms: tuple[Form, ...]
    longest_launch_s: float | None  # in Triton's interpreter


class Rehearse(Record):
    """Compile for a timed shape now, beside other runners, so that the device is not held for it later."""

    do: Literal["rehearse"] = "rehearse"
    form: Form


class CompileAhead(Record):
    """Compile a Triton kernel for these calls side by side, without making them."""

    do: Literal["compile"] = "compile"
    forms: tuple[Form, ...]
    timed: tuple[Form, ...]  # for these, every config of an autotuner
    seconds: float


class Prepare(Record):
    """Get `count` calls on the arena's inputs ready, and answer with `Prepared`."""

    do: Literal["prepare"] = "prepare"
    op: Op
    form: Form
    count: int
    graph: bool
    may_shorten: bool = False  # whether a very slow kernel may make fewer calls


class PlayRound(Record):
    """Reply when ready, wait for "go", make the prepared calls, say "done", and reply again."""

    do: Literal["round"] = "round"
    idle: bool  # make no calls, so that the round shows the cost of the hand-over


class CallOnHuge(Record):
    """Call the kernel on huge tensors, each a small one repeated. The bytes of the small ones' storages follow.

    Answer with `Called`, in which each output is cut down to its last block.
    """

    do: Literal["huge"] = "huge"
    op: Op
    small: Form
    big: Form
    blocks: tuple[tuple[int, ...] | None, ...]  # the shape of each output's last block
    longest_launch_s: float


Request = Load | CallOnCase | Rehearse | CompileAhead | Prepare | PlayRound | CallOnHuge
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="do")])


def parse_request(text: bytes | bytearray) -> Request:
    return REQUEST.validate_python(json.loads(text))
