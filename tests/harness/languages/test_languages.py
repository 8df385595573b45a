import shutil
import subprocess

import pytest

from harness import languages
from harness.backend import read_files
from harness.languages import cuda


@pytest.mark.parametrize(
    ("code", "helper", "language"),
    [
        ("import triton, numpy\n@triton.jit", "", "triton"),
        ("import triton.language as tl, numpy", "", "numpy"),
        ("import helper", "from triton import jit\n@jit\ndef f(): pass", "triton"),
        ("import helion.language as hl, triton", "", "helion"),
        ("import numpy  # not triton, nor cuda_sources", "import triton", "numpy"),
        ("from numba import njit\nimport numpy", "", "numba"),
        ("load_inline('a', cpp_sources='', cuda_sources=text)", "", "cuda"),
        ("load('a', ['fast.cu'])", "", "cuda"),
        ("load_inline('a', text)", "", "c"),
        ("import cutlass.cute as cute", "", "cute"),
        ("import torch", "", "python"),
    ],
)
def test_detection(code, helper, language):
    files = {"relu_kernel.py": f"{code}\ndef relu_kernel_impl(x): pass", "helper.py": helper, "fast.cu": ""}
    assert read_files(files, "test").kernels["relu.default"].language == language


def test_a_missing_language_is_explained(monkeypatch, tmp_path):
    assert languages.why_unavailable("cuda", "cpu") == "CUDA C++ kernels need a GPU"
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert "need nvcc" in languages.why_unavailable("cuda", "cuda")
    assert "cuda" not in languages.available("cuda") and "numpy" in languages.available("cpu")


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_starter_compiles_with_torchs_flags(tmp_path):
    (tmp_path / "relu.cu").write_text(cuda.STARTER.split('"""')[1])
    flags = ["-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF2_OPERATORS__", "--expt-relaxed-constexpr", "-arch=sm_90"]
    subprocess.run(["nvcc", *flags, "-c", "relu.cu"], cwd=tmp_path, check=True)
