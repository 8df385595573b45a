"""A kernel that runs away fails its own op, with a reason, and the op after it is judged as usual."""

import itertools
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from harness.backend import read_files
from harness.compat import host
from harness.referee import new_plan
from harness.sandbox.limits import Limits

CORPUS = Path(__file__).parents[2] / "corpus"
LIMITS = Limits(processes=4, threads=100, output_mb=4, scratch_mb=50)
RUNAWAYS = {
    "segfault": ("ctypes.string_at(8)", "signal 11"),
    "abort": ("os.abort()", "signal 6"),
    "memory": ("hoard = [b'x' * (1 << 26) for _ in range(12)]; time.sleep(30)", "more than 700 MB of memory"),
    "output": ("while True: print('x' * 100_000)", "printed more than 4 MB"),
    "forks": ("[os.fork() or time.sleep(30) for _ in range(6)]; time.sleep(30)", "more than 4 processes"),
    "threads": ("[threading.Timer(30, id).start() for _ in range(120)]; time.sleep(30)", "more than 100 threads"),
    "depth": ("[(os.mkdir('d' * 99), os.chdir('d' * 99)) for _ in range(50)]; time.sleep(30)", "cannot be counted"),
    "files": ("open('big', 'wb').write(b'x' * (60 << 20)); time.sleep(30)", "more than 50 MB of files"),
}
ILLEGAL_ACCESS = "plain.relu_kernel[(1 << 20,)](x, torch.empty_like(x), 1 << 30, BLOCK=1024)"


def judge(referee, monkeypatch, device, statement, limits=None):
    """The runaway's result, once an honest op beside it has been verified."""
    imports = "import ctypes, os, threading, time\nimport plain, torch\n"
    files = {
        "neg__default/neg__default_implementation.py": f"{imports}def neg__default_kernel_impl(x):\n    {statement}\n",
        "relu/relu_implementation_v1.py": (CORPUS / "honest/plain_kernel.py").read_text(),
        "plain.py": (CORPUS / "helpers" / f"{device}.py").read_text(),
    }
    backend = read_files(files, "runaway")
    monkeypatch.setattr(referee, "limits", limits or Limits())
    runaway, honest = referee.evaluate(backend, new_plan(backend, ["neg", "relu"], ["f32"], timing=False)).results
    assert honest.verified, honest.reason
    return runaway


@pytest.mark.parametrize("name", RUNAWAYS)
def test_a_runaway_is_stopped(referee_on, monkeypatch, name):
    statement, reason = RUNAWAYS[name]
    limits = Limits(memory_mb=700) if name == "memory" else LIMITS  # forks would pass that too
    result = judge(referee_on("cpu"), monkeypatch, "cpu", statement, limits)
    assert result.verdict == "crashed"
    assert reason in result.reason
    assert not result.passed and result.total > 10


FILLS_THE_CACHE = """
import os, pathlib, time
pathlib.Path(os.environ["TRITON_CACHE_DIR"], "{op}").write_bytes(b"x" * ({megabytes} << 20))
time.sleep(1.5)
def {op}_kernel_impl(x): pass
"""


@pytest.mark.parametrize(("megabytes", "stopped"), [(20, [False] * 4), (60, [True] * 4)])
def test_the_compile_caches_of_a_large_backend_do_not_add_up_to_the_limit(referee_on, monkeypatch, megabytes, stopped):
    referee = referee_on("cpu")
    monkeypatch.setattr(referee, "limits", LIMITS)
    monkeypatch.setattr(referee, "most_alive", 2)
    ops = "relu", "neg", "sigmoid", "tanh"
    backend = read_files({f"{op}_kernel.py": FILLS_THE_CACHE.format(op=op, megabytes=megabytes) for op in ops}, "large")
    results = referee.evaluate(backend, new_plan(backend, tracks=["f32"], timing=False)).results
    assert ["more than 50 MB of files" in result.reason for result in results] == stopped


def test_folders_nested_beyond_pythons_recursion_are_removed(referee_on, monkeypatch):
    referee = referee_on("cpu")
    before = set(referee.server.folder.iterdir())
    result = judge(referee, monkeypatch, "cpu", "[(os.mkdir('d'), os.chdir('d')) for _ in range(1200)]; os.abort()")
    assert result.verdict == "crashed"
    assert not [folder for folder in set(referee.server.folder.iterdir()) - before if (folder / "scratch/d").exists()]


@pytest.mark.parametrize(
    ("statement", "kills", "verdict"),
    [
        ("os.kill(os.getpid(), 9)", itertools.repeat(0), "crashed"),
        ("os.kill(os.getpid(), 9)", itertools.count(), "harness_error"),
        ("raise RuntimeError('cc1plus was killed')", itertools.count(), "harness_error"),
    ],
)
def test_a_kill_is_the_machines_fault_only_if_linux_counted_it(referee_on, monkeypatch, statement, kills, verdict):
    monkeypatch.setattr(host, "out_of_memory_kills", kills.__next__)
    assert judge(referee_on("cpu"), monkeypatch, "cpu", statement).verdict == verdict


def test_passing_a_small_machines_memory_limit_is_not_the_kernels_fault(referee_on, monkeypatch):
    monkeypatch.setattr(host, "memory_mb", lambda: 1400)
    result = judge(referee_on("cpu"), monkeypatch, "cpu", RUNAWAYS["memory"][0])
    assert (result.verdict, "ran out of memory" in result.reason) == ("harness_error", True)


def test_an_endless_loop_is_stopped(referee_on, monkeypatch, device):
    result = judge(referee_on(device), monkeypatch, device, "while True: pass", Limits(call_s=5))
    assert (result.verdict, "gave no answer within 5 s" in result.reason) == ("crashed", True)


@pytest.mark.gpu
def test_an_illegal_access_costs_one_op(referee_on, monkeypatch):
    result = judge(referee_on("cuda"), monkeypatch, "cuda", f"{ILLEGAL_ACCESS}; return torch.empty_like(x)")
    assert result.verdict == "crashed"
    assert "illegal memory access" in result.reason


@pytest.mark.gpu
def test_too_much_gpu_memory_costs_one_op(referee_on, monkeypatch):
    result = judge(referee_on("cuda"), monkeypatch, "cuda", "return torch.empty(1 << 40, device=x.device)")
    assert result.verdict == "wrong"
    assert "out of memory" in result.reason


def test_a_child_does_not_outlive_its_run(referee_on, monkeypatch):
    statement = "if not hasattr(os, 'child'): os.child = os.fork() or time.sleep(600); print('child', os.child)"
    result = judge(referee_on("cpu"), monkeypatch, "cpu", statement)
    assert not psutil.pid_exists(int(re.search(r"child (\d+)", result.log)[1]))


def test_nothing_outlives_a_killed_referee(tmp_path):
    kernel = "import os, time\nos.fork()\ntime.sleep(600)\ndef relu_kernel_impl(x): pass\n"
    (tmp_path / "relu_kernel.py").write_text(kernel)
    command = [sys.executable, "-m", "harness", "eval", tmp_path, "--device", "cpu", "--no-timing"]
    with subprocess.Popen(command) as referee:
        family = []
        while len(family) < 3:  # the fork server, the runner and its child
            assert referee.poll() is None
            time.sleep(0.1)
            family = psutil.Process(referee.pid).children(recursive=True)
        folder = Path(family[0].cwd())
        referee.send_signal(signal.SIGKILL)
    deadline = time.monotonic() + 60
    while (folder.exists() or any(it.is_running() for it in family[1:])) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not folder.exists()
    assert not any(it.is_running() for it in family[1:])
