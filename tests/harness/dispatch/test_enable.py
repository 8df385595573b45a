import gc
import os
import shutil
import subprocess
import sys
import threading

import pytest
import torch

import harness
from harness.errors import InputError
from tests.harness.dispatch.backends import kernel, ran, uses, write

NUMPY = "fixtures/backends/numpy"


@pytest.fixture
def sevens(tmp_path):
    return write(tmp_path / "sevens", kernel("relu.default") | kernel("mul.Tensor"))


def test_importing_harness_does_not_import_torch():
    code = "import sys, harness; assert 'torch' not in sys.modules and not hasattr(harness, 'nothing')"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was_also_after_an_error(tmp_path, collecting):
    (gc.enable if collecting else gc.disable)()
    try:
        with pytest.raises(InputError):
            harness.enable(tmp_path / "missing.zip")
        assert gc.isenabled() == collecting
    finally:
        gc.enable()


def test_a_block_serves_calls_and_leaves_the_dispatcher_as_it_was(sevens, device):
    x, before = torch.randn(5, device=device), torch._C._dispatch_dump("aten::relu")
    with pytest.raises(ZeroDivisionError), harness.enable(sevens, device=device) as kernels:
        assert ran(x.relu())
        raise ZeroDivisionError
    assert torch.equal(x.relu(), x.clamp_min(0))
    assert torch._C._dispatch_dump("aten::relu") == before
    use = kernels.report()[0]
    assert (use.op, use.served, use.kernel) == ("relu.default", 1, next(iter(kernel("relu.default"))))
    assert use.kernel in str(kernels)


def test_a_call_lasts_until_disable_and_a_zip_will_do(sevens, tmp_path):
    harness.enable(shutil.make_archive(tmp_path / "zipped", "zip", sevens), device="cpu")
    assert ran(torch.ones(2).relu())
    harness.disable()
    assert not ran(torch.ones(2).relu())


def test_in_place_and_out_variants_go_through_the_functional_kernel(sevens, device):
    x, out = torch.ones(3, device=device), torch.empty(0, device=device)
    with harness.enable(sevens, device=device):
        assert torch.mul(x, 2, out=out) is out
        assert x.relu_() is x
    assert out.tolist() == x.tolist() == [7, 7, 7]


def test_a_variant_with_a_kernel_of_its_own_uses_that(sevens):
    with harness.enable(write(sevens, kernel("relu_.default", "x.fill_(8)")), device="cpu"):
        assert torch.ones(1).relu_().item() == 8


def test_calls_that_no_track_of_the_backend_judges_are_pytorchs(sevens):
    x = torch.ones(2)
    with harness.enable(write(sevens, {"backend.toml": 'tracks = ["f32"]'}), device="cpu") as kernels:
        others = [x.double() * 2, x.bfloat16() * 2, x.long() * 2, x * x.double(), (x * 2j).imag]
    assert not any(map(ran, others))
    assert (uses(kernels)["mul.Tensor"].served, uses(kernels)["mul.Tensor"].passed) == (0, 5)


@pytest.mark.gpu
def test_a_cpu_scalar_beside_a_gpu_tensor_is_pytorchs(sevens):
    with harness.enable(sevens, device="cuda"):
        assert not ran(torch.ones(2, device="cuda") * torch.tensor(2.0))
        assert not ran(torch.ones(2).relu())


def test_a_lazily_negated_tensor_is_pytorchs(tmp_path):
    z = torch.tensor([1j, 2j])
    with harness.enable(write(tmp_path, kernel("clone.default", "return torch.full((2,), 7.0)")), device="cpu"):
        assert ran(z.imag.clone()) and z.conj().imag.clone().tolist() == [-1, -2]


def test_ops_selects(sevens):
    with harness.enable(sevens, device="cpu", ops="relu_"):
        assert [ran(y) for y in (torch.ones(1).relu_(), torch.ones(1).relu(), torch.ones(1) * 2)] == [
            True,
            False,
            False,
        ]


def test_a_kernel_that_calls_its_own_op_does_not_recurse(tmp_path):
    with harness.enable(write(tmp_path, kernel("mul.Tensor", "return torch.mul(x, *args) + 1")), device="cpu"):
        assert (torch.ones(1) * 2).item() == 3


def test_another_thread_is_served_while_one_is_in_a_kernel(tmp_path, monkeypatch):
    seen = []
    other = threading.Thread(target=lambda: seen.append(torch.ones(1).relu()))
    body = "x.item() == 2 and sys.pause(); return torch.full_like(x, 7)"
    monkeypatch.setattr(sys, "pause", lambda: (other.start(), other.join()), raising=False)
    with harness.enable(write(tmp_path, kernel("relu.default", body, "import sys")), device="cpu"):
        torch.ones(1).relu()
        torch.full((1,), 2.0).relu()
    assert ran(seen[0])


def test_backends_nest_and_may_end_in_any_order(sevens, tmp_path):
    eights = write(tmp_path / "eights", kernel("relu.default", "return torch.full_like(x, 8)"))
    outer = harness.enable(sevens, device="cpu")
    with harness.enable(eights, device="cpu") as inner:
        assert torch.ones(1).relu().item() == 8
    assert ran(torch.ones(1).relu())
    with inner:
        outer.disable()
        assert [torch.ones(1, dtype=dtype).relu().item() for dtype in (torch.float32, torch.float64)] == [8, 1]
    assert torch.ones(1).relu().item() == 1


def test_a_kernel_that_raises_leaves_the_call_to_pytorch_and_says_so(tmp_path):
    with harness.enable(write(tmp_path, kernel("relu.default", "raise KeyError('no')")), device="cpu") as kernels:
        with pytest.warns(UserWarning, match="raised KeyError"):
            assert torch.ones(1).relu().item() == 1
        assert torch.ones(1).relu().item() == 1
    assert (uses(kernels)["relu.default"].served, uses(kernels)["relu.default"].passed) == (0, 2)


def test_bad_arguments_raise_pytorchs_own_error():
    with harness.enable(NUMPY, device="cpu", ops="mm") as kernels, pytest.raises(RuntimeError, match="cannot be mult"):
        torch.ones(2, 3) @ torch.ones(2, 3)
    assert not uses(kernels)["mm.default"].note


def test_results_get_eagers_strides(tmp_path):
    x = torch.ones(2, 3)
    with harness.enable(write(tmp_path, kernel("relu.default", "return torch.full(x.shape, 7.0)")), device="cpu"):
        assert all(ran(x.t().relu().t().view(-1)) for _ in range(2))


def test_kernels_see_tensors_that_need_no_gradient(tmp_path):
    files = kernel("relu.default", "return torch.from_numpy(x.numpy() * 0 + 7)")
    with harness.enable(write(tmp_path, files), device="cpu"):
        y = torch.nn.Parameter(torch.ones(2)).relu()
    assert ran(y) and y.requires_grad


def test_a_broken_kernel_costs_only_its_op(sevens):
    with pytest.warns(UserWarning, match="importing it raised SystemExit"):
        kernels = harness.enable(write(sevens, kernel("neg.default", top="raise SystemExit(1)")), device="cpu")
    assert ran(torch.ones(1).relu()) and not ran(torch.ones(1).neg())
    assert "SystemExit" in uses(kernels)["neg.default"].note


def test_triton_kernels_are_left_out_on_the_cpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.warns(UserWarning, match="serves no op: Triton kernels need a GPU"):
        harness.enable("fixtures/backends/triton-plain", device="cpu")


def test_a_kernel_that_the_judge_can_interpret_is_interpreted_here_too():
    script = """
import harness, torch
with harness.enable("fixtures/backends/triton-tuned", device="cpu", ops="mul.Tensor") as kernels:
    product = torch.full((3,), 2.0) * torch.full((3,), 4.0)
print(product.tolist(), kernels.served)
"""
    # Triton reads the variable when it is imported.
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"TRITON_INTERPRET": "1"})
    assert printed == b"[8.0, 8.0, 8.0] 1\n"


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("nowhere", {}, "cannot read"),
        (NUMPY, {"device": "mps"}, "cpu or cuda"),
        (NUMPY, {"ops": ["rleu"]}, "mean relu"),
    ],
)
def test_unusable_input_is_named(path, options, message):
    with pytest.raises(InputError, match=message):
        harness.enable(path, **options)


def test_torch_compile_gets_one_warning(sevens):
    function, x = torch.compile(lambda x: x.sin(), backend="eager"), torch.ones(2)
    try:
        with pytest.warns(UserWarning, match="torch.compile is in use") as warned:
            harness.enable(sevens, device="cpu")
            function(x), function(x[:1])
        with pytest.warns(UserWarning, match="torch.compile is in use"):
            harness.enable(sevens, device="cpu")  # after the model was compiled
    finally:
        harness.disable()
        torch.compiler.reset()
    assert len([one for one in warned if "is in use" in str(one.message)]) == 1


def test_an_unmodified_hugging_face_gpt2_gives_eagers_logits_and_gradients():
    import transformers

    config = transformers.GPT2Config(n_layer=1, n_embd=32, n_head=2, vocab_size=99, n_positions=16)
    model, tokens = transformers.GPT2LMHeadModel(config).eval(), torch.arange(24).view(2, 12)

    def run():
        output = model(tokens, labels=tokens)
        return output.logits, *torch.autograd.grad(output.loss, list(model.parameters()))

    with harness.enable(NUMPY, device="cpu") as kernels:
        got = run()
    torch.testing.assert_close(got, run())
    assert {"add.Tensor", "mul.Tensor", "tanh.default", "mm.default"} <= {u.op for u in kernels.report() if u.served}
    assert not any(use.note.startswith("raised") for use in kernels.report())
