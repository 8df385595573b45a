import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from harness.compat import cuda_driver
from harness.errors import HarnessError, InputError
from harness.referee.machine import Gpu, say_once
from harness.referee.timing import arena


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_missing_gpu_is_named():
    with pytest.raises(InputError, match="--device cpu"):
        Gpu()


@pytest.mark.gpu
def test_a_card_shared_through_mps_is_refused(monkeypatch):
    assert not cuda_driver.shared_through_mps()
    monkeypatch.setattr(cuda_driver, "shared_through_mps", lambda: True)
    with pytest.raises(HarnessError, match="MPS"):
        Gpu()


@pytest.mark.gpu
def test_one_gpu_times_one_thing_at_a_time(referee_on):
    machine = referee_on("cuda").machine
    other_worker = "import fcntl, sys; fcntl.flock(open(sys.argv[1]), fcntl.LOCK_SH | fcntl.LOCK_NB)"
    command = [sys.executable, "-c", other_worker, f"/tmp/opboard-{machine.properties.uuid}.lock"]
    with machine.held(alone=True):
        assert subprocess.run(command, capture_output=True).returncode == 1
    assert subprocess.run(command).returncode == 0


@pytest.mark.parametrize("free_gb", [8, 23, 79, 139])
def test_the_arenas_leave_room_on_any_card(monkeypatch, free_gb):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free_gb << 30, free_gb << 30))
    half = arena.half_size(torch.device("cuda"))
    assert 800 << 20 < half <= 0.6 * (free_gb << 30) / 5


def test_a_referee_that_must_wait_for_a_gpu_says_so(capsys):
    card = Gpu.__new__(Gpu)
    card.properties, order = SimpleNamespace(uuid="test"), []
    say_once.cache_clear()

    def time_alone():
        with card.held(alone=True):
            order.append("timed")

    with ThreadPoolExecutor(1) as pool:
        with card.held(alone=False), card.held(alone=False):
            assert capsys.readouterr().err == ""
            waiting = pool.submit(time_alone)
            while not (say_once.cache_info().currsize or waiting.done()):
                time.sleep(0.01)
            order.append("checked")
        waiting.result()
    assert order == ["checked", "timed"] and "Waiting for another opboard process" in capsys.readouterr().err
