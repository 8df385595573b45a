"""Has a Triton kernel compiled for many calls at once, where one call after another would wait for each compile.

This only saves time, so it reports nothing: the real calls will meet whatever it meets.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import torch

from harness.ops.tensors import Form
from harness.protocol.replies import Reply
from harness.protocol.requests import CompileAhead
from harness.referee.kernel_runner import KernelRunner
from harness.referee.process import Died
from harness.referee.verdict import CannotGoOn
from harness.suite.answers import Unsupported
from harness.suite.cases import Case
from harness.suite.values import draw, without_memory


def compile_ahead(runner: KernelRunner, forms: Iterable[Form], timed: Sequence[Form] = ()) -> None:
    if runner.policy.interprets_triton or runner.kernel.language != "triton":
        return
    with suppress(Died, CannotGoOn):
        runner.process()  # first, since the forms may have to wait for the device
        runner.ask(CompileAhead(forms=tuple(forms), timed=tuple(timed), seconds=runner.space.limits.call_s / 2), Reply)


def forms_of(cases: Iterable[Case], device: torch.device) -> Iterator[Form]:
    """What a forward call saves differs by device, so a backward case has to be drawn."""
    for case in cases:
        with suppress(Unsupported):
            yield Form.of(draw(case, b"", device) if case.forward else without_memory(case))
