"""Fills Triton's disk cache for calls without making them."""

import importlib
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import torch

THREADS = 4


def precompile(calls: Callable[[], object], seconds: float) -> None:
    """Makes `calls` in a fork whose Triton launches are compiled side by side and never started, so meta tensors do.

    A fork cannot use the GPU, and whatever the kernel remembers of the calls ends with it. What fails there, or is not
    ready within `seconds`, is compiled by the real call.
    """
    triton = importlib.import_module("triton")
    driver = triton.runtime.driver.active
    device, target = driver.get_current_device(), driver.get_current_target()

    def in_fork() -> None:
        run, kernels = triton.JITFunction.run, []

        def only_compile(*args: Any, **options: Any) -> None:
            kernels.append(run(*args, **options | {"warmup": True}))

        triton.JITFunction.run = only_compile
        driver.get_current_device, driver.get_current_target = lambda: device, lambda: target
        driver.get_current_stream = lambda _: 0
        for stream in (1, 2):  # what it prints about meta tensors would puzzle its author
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        remove_python_meta_kernels()
        with suppress(BaseException), ThreadPoolExecutor(THREADS) as pool:
            with triton.AsyncCompileMode(pool, ignore_errors=True):
                calls()
            # Triton 3.6 also builds a C launcher for each signature, which takes as long as a small kernel does.
            compiled = [it.kernel for it in kernels if isinstance(it, triton.FutureKernel) and it.kernel]
            for kernel in {str(kernel.src.signature.values()): kernel for kernel in compiled}.values():
                pool.submit(driver.launcher_cls, kernel.src, kernel.metadata)

    fork = multiprocessing.get_context("fork").Process(target=in_fork)
    fork.start()
    fork.join(seconds)
    fork.kill()
    fork.join()


def remove_python_meta_kernels() -> None:
    """They import SymPy and Dynamo at first use, which takes longer than compiling does. Those in C++ remain."""
    torch._meta_registrations._meta_lib_dont_use_me_use_register_meta._destroy()
