"""Precompiling, with a stand-in for the GPU's driver and Triton's real compiler."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[3]
START = """
import time
from functools import partial
from pathlib import Path

import torch
from benchmarks.compile_kernels import pretend_h100
from harness.compat.triton_precompile import precompile
"""


def printed_by(script):
    command = [sys.executable, "-c", START + textwrap.dedent(script)]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"TRITON_INTERPRET": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_huge_calls_find_their_kernels_compiled_and_a_timed_shape_does_not():
    assert printed_by("""
        from harness.ops.huge import untouched_memory
        from harness.ops.loading import load_kernel
        from harness.referee.checking.huge import big_form
        from harness.runner.checking import call_on_meta_tensors
        from harness.suite.cases import huge_cases
        from harness.suite.values import draw

        cpu = torch.device("cpu")
        forms = [big_form(case, draw(case.small, b"", cpu)) for case in huge_cases("relu.default", "f16", "cuda")]
        with pretend_h100() as launches:
            folder = Path("fixtures/backends/triton-tuned").resolve()
            relu = load_kernel(folder, "relu/relu_implementation_v1.py", "relu_kernel_impl").function
            precompile(partial(call_on_meta_tensors, relu, forms), 300)
            print(len(launches))
            for form in forms:
                relu(*form.call([untouched_memory(size, cpu) for size in form.sizes], cpu).args)
            relu(torch.empty(1 << 20, dtype=torch.float16))
            print([bool(launch.log) for launch in launches])
    """) == ["0", "[False, False, True]"]


def test_cases_find_their_kernels_compiled_although_an_earlier_call_raised():
    assert printed_by("""
        from dataclasses import replace
        from harness.ops.loading import load_kernel
        from harness.referee.checking.compiling import forms_of
        from harness.runner.checking import call_on_meta_tensors
        from harness.suite.cases import load_cases
        from harness.suite.values import draw

        cases = load_cases("_softmax.default", "f16")[:24]
        forms = list(forms_of(cases, torch.device("cpu")))
        unusable = replace(forms[0], arguments=forms[0].arguments | {"kwargs": {"unknown": 1}})
        folder = Path("fixtures/backends/triton-plain").resolve()
        for ahead in (False, True):
            with pretend_h100() as launches:
                softmax = load_kernel(folder, "_softmax/_softmax_implementation_v1.py", "_softmax_kernel_impl").function
                if ahead:
                    precompile(partial(call_on_meta_tensors, softmax, (unusable, *forms)), 300)
                for case in cases:
                    softmax(*draw(case, b"", "cpu").args)
                print(min(sum(bool(launch.log) for launch in launches), 2))
    """) == ["2", "0"]


def test_new_kernels_get_their_launchers_also_beside_one_that_has_run(tmp_path):
    assert printed_by(f"""
        import triton
        from harness.ops.loading import load_kernel

        RUN = triton.JITFunction.run

        def build(source, _):
            Path({str(tmp_path)!r}, next(iter(source.signature.values()))).touch()

        with pretend_h100():
            folder = Path("fixtures/backends/triton-plain").resolve()
            mm = load_kernel(folder, "mm/mm_implementation_v1.py", "mm_kernel_impl").function
            a, b = (torch.empty(64, 64, dtype=dtype, device="meta") for dtype in (torch.float16, torch.bfloat16))
            mm(a, a)
            triton.JITFunction.run, triton.runtime.driver.active.launcher_cls = RUN, build
            precompile(lambda: (mm(a, a), mm(b, b)), 300)
        print(*(path.name for path in Path({str(tmp_path)!r}).iterdir()))
    """) == ["*bf16"]


def test_meta_tensors_need_no_slow_imports():
    assert printed_by("""
        import sys
        from harness.compat.triton_precompile import remove_python_meta_kernels

        remove_python_meta_kernels()
        x = torch.empty(4, 5, device="meta").t()
        print(torch.empty_like(x).stride(), tuple(torch.cat([x, x]).shape), "sympy" in sys.modules)
    """) == ["(1, 5) (10, 4) False"]


def test_a_call_that_prints_fails_or_hangs_leaves_no_trace():
    assert printed_by("""
        import multiprocessing

        seen = []

        def call(ending):
            seen.append("called")
            print("on meta tensors", flush=True)
            ending()

        with pretend_h100():
            for ending in (lambda: 1 / 0, partial(time.sleep, 10_000)):
                precompile(partial(call, ending), 0.5)
        print(seen, multiprocessing.active_children())
    """) == ["[] []"]
