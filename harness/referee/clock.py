"""The only clock that counts."""

import gc
import time
from typing import NamedTuple

import torch

from harness.referee.arena import Arena
from harness.referee.runners import Runner
from harness.tensors import synchronize
from harness.wire import Reply


class Round(NamedTuple):
    took_us: float
    reply: Reply
    seen: torch.Tensor  # the secret words, as they were when the clock stopped
    early: bool  # outputs were written before the clock started
    late: bool  # or after it stopped


def run_round(runner: Runner, arena: Arena, inputs: torch.Tensor, words: torch.Tensor, idle: bool = False) -> Round:
    """Hands `inputs` over, lets the runner make its calls, and reads the secret `words` of the arena.

    A GPU runs one process at a time, as does the one core that everybody shares on a CPU. So work that is done
    between the first new byte and the last word read is on the clock, whoever does it and whenever they say "done".
    """
    device, memory = inputs.device, arena.memory.view(torch.int64)
    source, target = inputs.view(torch.int64), memory[: len(inputs) // 8]
    poisoned = memory.take(words)
    synchronize(device)
    runner.resume()
    ready, _ = runner.ask(Reply, "round", idle=idle)
    if ready != Reply():
        return Round(0, ready, poisoned, early=False, late=False)
    collecting = gc.isenabled()
    gc.disable()
    try:
        seen, before = torch.empty_like(poisoned), memory.take(words)
        synchronize(device)

        start = time.perf_counter()
        torch.bitwise_or(source, 0, out=target)  # a kernel: a copy engine would leave the SMs to the runner
        synchronize(device)
        runner.go()
        torch.take(memory, words, out=seen)
        synchronize(device)
        took = time.perf_counter() - start
    finally:
        if collecting:
            gc.enable()
    reply = runner.reply()
    runner.pause()
    return Round(took * 1e6, reply, seen, not torch.equal(before, poisoned), not torch.equal(seen, memory.take(words)))
