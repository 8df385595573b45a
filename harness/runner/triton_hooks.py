"""Makes Triton quick to judge: warm before the fork, and autotuning only where a time depends on it."""

import functools
import importlib
import importlib.util
import math
from contextlib import suppress
from typing import Any, Literal

SLOWEST = [math.inf] * 3
WARM_MODULES = ("triton.language", "triton.compiler.code_generator", "triton.runtime.interpreter", "triton.testing")
BENCH_MS = {"warmup": 1, "rep": 8}


def installed() -> bool:
    return importlib.util.find_spec("triton") is not None


def warm_up() -> None:
    """What every first launch does that needs no device."""
    with suppress(ImportError, AttributeError):
        for name in WARM_MODULES:
            importlib.import_module(name)
        importlib.import_module("triton.runtime.cache").triton_key()


def patch_language_once() -> None:
    """The interpreter patches Triton's language again for every call of a device function.

    That takes most of its time, and it refuses a function whose module has no `tl`, which the compiler accepts.
    """
    import triton.language as tl
    from triton.runtime import interpreter

    patch, launch = interpreter._patch_lang, interpreter.GridExecutor.__call__
    patched: set[Any] = set()

    def patching(function: Any) -> Any:
        seen = {value for value in function.__globals__.values() if value is tl or value is tl.core}
        if patched and seen <= patched:
            return None
        patched.update(seen)
        return patch(function)

    def launching(executor: Any, *args: Any, **kwargs: Any) -> Any:
        patched.clear()
        return launch(executor, *args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patching, launching


def label_comparisons() -> None:
    """The interpreter gives a comparison its operands' dtype, and then refuses `mask & (scalar > 0)` as a mask."""
    import triton.language as tl
    from triton.runtime.interpreter import InterpreterBuilder

    binary_op = InterpreterBuilder.binary_op

    def labelling(*args: Any) -> Any:
        result = binary_op(*args)
        if result.data.dtype == bool:
            result.dtype = tl.int1
        return result

    InterpreterBuilder.binary_op = labelling


class TritonHooks:
    """`tuning` says what an autotuner does with a key that it has not met.

    first:   run the first config that works, once. A kernel that cannot bear being tuned still shows it.
    compile: run every config once, while other runners may be using the GPU.
    measure: time every config, briefly, alone on the GPU.
    """

    def __init__(self) -> None:
        self.tuning: Literal["first", "compile", "measure"] = "first"
        self.interpreted = False
        self.tuners: list[Any] = []

    def install(self) -> None:
        if not installed():
            return
        from triton.runtime.autotuner import Autotuner
        from triton.runtime.interpreter import GridExecutor

        patch_language_once()
        label_comparisons()
        create, bench, interpret = Autotuner.__init__, Autotuner._bench, GridExecutor.__call__

        @functools.wraps(create)
        def creating(tuner: Any, *args: Any, **kwargs: Any) -> None:
            create(tuner, *args, **kwargs)
            tuner.cache_results, tuner.do_bench, tuner.settled_call = False, self.do_bench, None
            self.tuners.append(tuner)

        def benching(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            # `nargs` is a new object for each launch, which tells one tuning from the next.
            if self.tuning == "first" and tuner.settled_call is tuner.nargs:
                return SLOWEST
            took = bench(tuner, *args, **kwargs)
            if self.tuning == "first" and took != SLOWEST:
                tuner.settled_call = tuner.nargs
            return took

        def interpreting(executor: Any, *args: Any, **kwargs: Any) -> Any:
            self.interpreted = True
            return interpret(executor, *args, **kwargs)

        Autotuner.__init__, Autotuner._bench, GridExecutor.__call__ = creating, benching, interpreting

    def do_bench(self, launch: Any, quantiles: Any) -> Any:
        if self.tuning == "measure":
            return importlib.import_module("triton.testing").do_bench(launch, quantiles=quantiles, **BENCH_MS)
        launch()
        return [1.0] * 3

    def switch(self, tuning: Literal["compile", "measure"]) -> None:
        if tuning != self.tuning:
            self.tuning = tuning
            for tuner in self.tuners:
                tuner.cache.clear()
