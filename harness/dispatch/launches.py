"""A kernel's launch costs a model nothing while the GPU has earlier work to do, and all of its time otherwise."""

import time
from collections.abc import Callable
from typing import Any

import torch

LONGEST_US = 500  # a longer launch was interrupted


def watched(launch: Callable[[], Any]) -> tuple[Any, float]:
    """The result, and the microseconds that the launch took if the GPU ran out of work meanwhile, or else 0."""
    if torch.cuda.is_current_stream_capturing():
        return launch(), 0
    earlier_work = torch.Event()  # torch.cuda.Event finds the current stream in Python, which is slow
    earlier_work.record()
    start = time.perf_counter()
    result = launch()
    took_us = (time.perf_counter() - start) * 1e6
    return result, min(took_us, LONGEST_US) if earlier_work.query() else 0
