"""The shipped kernels, recorded through the real driver. No test depends on which of them is faster."""

import threading

import pytest
import torch
import torch.nn.functional as F

import harness
from harness.dispatch.trial import KernelTrial
from tests.harness.dispatch.backends import kernel, uses, write

pytestmark = pytest.mark.gpu
TUNED, OLDER = "fixtures/artifacts/triton-tuned-suite2.zip", "fixtures/artifacts/triton-tuned.zip"
TRITON = """
import triton, triton.language as tl
@triton.jit
def add_into(x, y, count):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.store(x + at, tl.load(x + at, at < count) + tl.load(y + at, at < count), at < count)
"""


@pytest.fixture(autouse=True)
def every_plan_wins(monkeypatch):
    monkeypatch.setattr(KernelTrial, "saved_on_gpu", lambda *given: 1.0)


def randn(*shape, dtype=torch.bfloat16):
    return torch.randn(shape, dtype=dtype, device="cuda")


def learnt(op, function, *shapes, path=TUNED):
    with harness.enable(path, ops=op, device="cuda") as kernels, kernels.learning():
        function(*(randn(*shape) for shape in shapes))
    return kernels


def replayed(kernels):
    return sum(use.replayed for use in kernels.report())


def layer_norm_gradients(x, weight, grad):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    return torch.autograd.grad(F.layer_norm(x, [768], weight), [x, weight], grad)


def batch_norm(x, mean):
    mean, variance = mean.clone(), torch.ones_like(mean)
    return F.batch_norm(x, mean, variance, training=True), mean, variance


@pytest.mark.parametrize(
    ("op", "function", "shapes"),
    [
        ("add", lambda x, y: x + y, [(512, 768), (768,)]),
        ("add", lambda x: x[:, :256] + x[:, 256:], [(512, 512)]),
        ("add", lambda x, y: x.clone().add_(y, alpha=2), [(512, 768), (768,)]),
        ("mul", lambda x: x[3:] * 0.3, [(1000,)]),
        ("mm", lambda x, y: x @ y.t() / 32, [(1024, 1024), (512, 1024)]),  # with tensor descriptors
        ("copy", lambda x: torch.empty_like(x).copy_(x.t()), [(512, 512)]),
        ("cat", lambda x, y: torch.cat([x, y, x], 1), [(512, 64), (512, 32)]),
        ("native_layer_norm_backward", layer_norm_gradients, [(256, 768), (768,), (256, 768)]),
        ("native_batch_norm", batch_norm, [(8, 16, 32, 32), (16,)]),
        ("_foreach_lerp", lambda *t: torch._foreach_lerp(t[:2], t[2:], 0.25), [(4096,), (64,)] * 2),
    ],
)
@pytest.mark.parametrize("path", [TUNED, OLDER])
def test_a_plan_gives_eagers_answer_on_new_tensors(path, op, function, shapes):
    kernels, given = learnt(op, function, *shapes, path=path), [randn(*shape) for shape in shapes]
    with kernels:
        got = function(*given)
    assert replayed(kernels) == 1, str(kernels)
    torch.testing.assert_close(got, function(*given), rtol=0.03, atol=0.07)


def test_a_plan_runs_on_the_current_stream_and_in_a_new_thread():
    kernels, x, found = learnt("neg", torch.neg, (1 << 20,)), torch.zeros_like(randn(1 << 20)), []
    torch.cuda.synchronize()
    with kernels:
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(50_000_000)
            found.append(x.fill_(2).neg())
        torch.cuda.synchronize()
        (thread := threading.Thread(target=lambda: found.append(x.neg()))).start()
        thread.join()
    assert replayed(kernels) == 2 and all((one == -2).all() for one in found)


def test_the_users_own_graph_captures_a_plan_and_starts_no_trial():
    kernels, x, other, graph = learnt("neg", torch.neg, (4096,)), randn(4096), randn(100), torch.cuda.CUDAGraph()
    with kernels, kernels.learning(), torch.cuda.graph(graph):
        got = x.neg().neg().neg(), other.neg()
    x.normal_()
    graph.replay()
    assert replayed(kernels) == 3
    torch.testing.assert_close(got, (-x, -other))


def test_enabling_during_the_users_capture_leaves_the_graph_whole():
    x, graph = randn(4096), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), harness.enable(TUNED, ops="neg"):
        got = x.neg()
    x.normal_()
    graph.replay()
    assert torch.equal(got, -x)


def test_autocast_reaches_a_plan_with_the_types_that_it_chose():
    x, y = randn(256, 256, dtype=torch.float32), randn(256, 256, dtype=torch.float32)
    with torch.autocast("cuda", torch.bfloat16):
        expected = x @ y
        with harness.enable(TUNED, ops="mm,_to_copy") as kernels, kernels.learning():
            got = [x @ y for _ in range(2)][1]
    assert uses(kernels)["mm.default"].replayed == 1
    torch.testing.assert_close(got, expected)


def test_an_in_place_kernel_writes_once(tmp_path):
    files = kernel("add_.Tensor", "add_into[(8,)](x, args[0], x.numel())", TRITON)
    x, one = torch.zeros(1000, device="cuda"), torch.ones(1000, device="cuda")
    with harness.enable(write(tmp_path, files), device="cuda") as kernels:
        for _ in range(10):
            x.add_(one)
    assert (x == 10).all() and (kernels.served, replayed(kernels)) == (10, 7)


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ("out = x.clone(); add_into[(8,)](out, args[0], 1000); return out", ""),
        ("out = torch.zeros_like(x); [add_into[(8,)](out, y, 1000) for y in (x, args[0])]; return out", ""),
        ("x[0].item(); return x + args[0]", "waits for the GPU"),
        ("out = x + args[0]; add_into[(8,)](out, ZEROS, 1000); return out", "keeps between calls"),
        (
            "SIDE.wait_stream(now := torch.cuda.current_stream()); out = x.clone(); other = torch.empty_like(x)\n"
            "    with SIDE: other.zero_()\n"
            "    now.wait_stream(SIDE); add_into[(8,)](out, args[0], 1000); return out",
            "several streams",
        ),
    ],
)
def test_copies_and_fills_are_replayed_and_the_rest_is_refused(tmp_path, body, why):
    top = f"{TRITON}\nZEROS = torch.zeros(1000, dtype=torch.bfloat16, device='cuda')\nSIDE = torch.cuda.Stream()"
    kernels = learnt("add", torch.add, (1000,), (1000,), path=write(tmp_path, kernel("add.Tensor", body, top)))
    x, y = randn(1000), randn(1000)
    with kernels:
        got = x + y
    assert torch.equal(got, x + y)
    assert why in uses(kernels)["add.Tensor"].remarks and replayed(kernels) == (not why), str(kernels)


def test_each_gpu_has_its_own_plan():
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    tensors = [randn(4096).to(f"cuda:{index}") for index in (0, 1, 0, 1)]
    with harness.enable(TUNED, ops="neg") as kernels, kernels.learning():
        got = [x.neg() for x in tensors]
    assert replayed(kernels) == 2
    torch.testing.assert_close(got, [-x for x in tensors])


def test_attention_is_replayed(tmp_path):
    body = """out = torch.empty_like(x); total = x.new_empty(x.shape[:3], dtype=torch.float32)
    attend[(x.shape[0] * x.shape[1],)](x, args[0], args[1], out, total); return out, total"""
    top = """import triton, triton.language as tl
@triton.jit
def attend(q, k, v, out, total):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    at = rows[:, None] * 64 + tl.arange(0, 64)[None, :]
    weights = tl.exp(tl.dot(tl.load(q + at), tl.load(k + at).T) / 8)
    sums = tl.sum(weights, 1)
    tl.store(out + at, (tl.dot(weights.to(tl.bfloat16), tl.load(v + at)) / sums[:, None]).to(tl.bfloat16))
    tl.store(total + rows, tl.log(sums))
"""
    path, shapes = write(tmp_path, kernel("attention.default", body, top)), [(4, 1, 64, 64)] * 3
    kernels, given = (
        learnt("attention", F.scaled_dot_product_attention, *shapes, path=path),
        [randn(*s) for s in shapes],
    )
    with kernels:
        got = F.scaled_dot_product_attention(*given)
    assert replayed(kernels) == 1, str(kernels)
    torch.testing.assert_close(got, F.scaled_dot_product_attention(*given), rtol=0.03, atol=0.03)
