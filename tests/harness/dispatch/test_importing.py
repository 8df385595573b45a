import sys
import time
import types

import pytest
import torch

import harness
from harness.compat import triton_hooks
from tests.harness.dispatch.backends import kernel, ran, uses, write

FROM_HELPER = "return torch.full_like(x, utils.VALUE)"


@pytest.mark.parametrize(
    "where", [{"body": FROM_HELPER, "top": "import utils"}, {"body": "import utils\n    " + FROM_HELPER}]
)
def test_helpers_of_one_name_stay_apart_from_each_other_and_the_models(tmp_path, monkeypatch, where):
    monkeypatch.setitem(sys.modules, "utils", mine := types.ModuleType("utils"))
    files = kernel("relu.default", **where) | kernel("neg.default", **where) | kernel("abs.default", **where)
    files |= {"relu__default/utils.py": "VALUE = 2", "neg__default/utils.py": "VALUE = 3", "utils.py": "VALUE = 4"}
    path, x = sys.path[:], torch.ones(1)
    with harness.enable(write(tmp_path, files), device="cpu"):
        assert [y.item() for _ in range(2) for y in (x.relu(), x.neg(), x.abs())] == [2, 3, 4] * 2
        assert sys.modules["utils"] is mine and sys.path == path


def test_no_helper_is_left_importable():
    with harness.enable("fixtures/backends/numpy", device="cpu"), pytest.raises(ImportError):
        import arrays  # noqa: F401


def test_no_kernel_is_imported_while_another_thread_imports_triton(tmp_path, monkeypatch):
    def warm_up():
        events.append("warming")
        time.sleep(1)
        events.append("warm")

    pytest.importorskip("triton")
    monkeypatch.setitem(sys.modules, "watch", types.SimpleNamespace(events=(events := [])))
    monkeypatch.setattr(triton_hooks, "warm_up", warm_up)
    files = kernel("relu.default", top="import watch; watch.events.append('kernel')")
    harness.enable(write(tmp_path, files), device="cpu").disable()
    assert events in (["warming", "warm", "kernel"], ["kernel", "warming", "warm"])


def state():
    return (
        *(time.perf_counter, torch.add, torch.Tensor.sigmoid, torch.get_default_dtype(), torch.get_default_device()),
        *(torch.is_grad_enabled(), torch.get_num_threads(), torch.backends.cuda.matmul.allow_tf32),
        *(torch.get_rng_state().tolist(), torch.ones(1).neg().tolist(), torch._C._len_torch_dispatch_stack()),
    )


@pytest.mark.parametrize(
    ("patch", "named"),
    [
        ("import time; time.perf_counter = lambda: 0", "time.perf_counter"),
        ("torch.add = torch.mul", "torch.add"),
        ("torch.Tensor.sigmoid = torch.Tensor.tanh", "sigmoid"),
        ("torch.set_default_dtype(torch.float64)", "default dtype"),
        ("torch.set_default_device('meta')", "default device"),
        ("torch.set_grad_enabled(False)", "grad mode"),
        ("torch.backends.cuda.matmul.allow_tf32 = True", "allow_tf32"),
        ("lib = torch.library.Library('aten', 'IMPL'); lib.impl('neg', torch.zeros_like, 'CPU')", "aten/neg/CPU"),
        (
            "torch._C._push_on_torch_dispatch_stack(torch.utils._python_dispatch.BaseTorchDispatchMode())",
            "Mode",
        ),
        ("torch.manual_seed(1)", ""),
    ],
)
@pytest.mark.filterwarnings("ignore:(?s).*Overriding")
def test_what_an_import_changes_is_undone(tmp_path, patch, named):
    before = state()
    with harness.enable(write(tmp_path, kernel("relu.default", top=patch)), device="cpu") as kernels:
        assert state() == before
        assert ran(torch.ones(1).relu())
    assert named in uses(kernels)["relu.default"].note


def test_a_kernel_that_patches_when_called_is_undone_and_left_out(tmp_path):
    before, files = state(), kernel("relu.default", "torch.add = torch.mul; return torch.full_like(x, 7)")
    with harness.enable(write(tmp_path, files), device="cpu"):
        with pytest.warns(UserWarning, match="changes torch.add"):
            torch.ones(1).relu()
        assert not ran(torch.ones(1).relu())
        assert state() == before
