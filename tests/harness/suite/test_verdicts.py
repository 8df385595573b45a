"""The suite as an author meets it, through the referee."""

from harness.backend import read_backend
from harness.referee import new_plan

DIVIDE = """
import numpy as np
import torch


def div_kernel_impl(a, b, rounding_mode=None):
    x, y = (v.double().numpy() if torch.is_tensor(v) else v for v in (a, b))
    return torch.from_numpy(np.asarray(np.divide(x, y), np.float32)).to(torch.result_type(a, b))
"""


def test_overloads_of_one_folder_have_verdicts_of_their_own(tmp_path, referee_on):
    (tmp_path / "div").mkdir()
    (tmp_path / "div/div_implementation_v1.py").write_text(DIVIDE)
    backend = read_backend(tmp_path)
    plan = new_plan(backend, ["div.Tensor", "div.Tensor_mode"], ["f32"], timing=False)
    results = {result.op: result for result in referee_on("cpu").evaluate(backend, plan).results}
    assert results["div.Tensor"].verified, results["div.Tensor"].reason
    assert results["div.Tensor_mode"].verdict == "wrong"

    case = next(case for case in results["div.Tensor_mode"].cases if case.failure)
    assert "rounding_mode=" in case.failure.arguments
    assert all(word in case.failure.reason for word in ("element [", "expected", "got", "tolerance"))
    assert f"--ops div.Tensor_mode --tracks f32 --case {case.id} " in case.failure.command
