"""Child processes that hold no secrets of their parent, and do not outlive it."""

import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

SECRET = re.compile(r"SECRET|PASSWORD|TOKEN|_KEY|DATABASE_URL|REDIS_URL|OPBOARD_STORAGE")
PR_SET_PDEATHSIG = 1


def python_command(module: str) -> list[str]:
    # -P: the current folder may be someone's backend, with a `queue.py` or a `harness/` of its own.
    return [sys.executable, "-P", "-m", module]


def child_environment(*, secrets: bool) -> dict[str, str]:
    """This environment, for a Python that must find this copy of the package even if it is not installed."""
    environment = {name: value for name, value in os.environ.items() if secrets or not SECRET.search(name)}
    root = Path(__file__).parents[2]
    if root.name not in ("site-packages", "dist-packages"):
        paths = [str(root), *environment.get("PYTHONPATH", "").split(os.pathsep)]
        environment["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(filter(None, paths)))
    return environment


def die_with_parent(by: signal.Signals) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, int(by))


def stop(process: "subprocess.Popen[bytes]", patience_s: float) -> None:
    process.terminate()
    try:
        process.wait(patience_s)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def describe_exit(status: int) -> str:
    return f"was killed by {signal.Signals(-status).name}" if -32 < status < 0 else f"exited with status {status}"
