"""Whether the host's compilers work where a kernel would use them. One that does not is never the kernel's fault."""

import os
import subprocess
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

from harness import languages
from harness.compat import toolchain
from harness.results import DeviceType
from harness.sandbox.client import scrubbed_environment

CONFINED = """
import os, pathlib, sys
from harness.sandbox import confine
if confine.available():
    confine.confine(pathlib.Path.cwd(), [pathlib.Path.cwd()], keep_core=False)
os.execv(sys.argv[1], sys.argv[1:])
"""
# For each tool, a file for it to build and its arguments. The headers are those that a partial installation lacks.
LIBRARY = ("-shared", "-fPIC", "-o", "built")
BUILDS = {
    "cc": ("a.c", "#include <stdlib.h>\nvoid f(void) { abort(); }\n", LIBRARY),
    "gcc": ("a.c", "#include <stdlib.h>\nvoid f(void) { abort(); }\n", LIBRARY),
    "c++": ("a.cpp", "#include <cstdlib>\nvoid f() { std::abort(); }\n", LIBRARY),
    "nvcc": ("a.cu", "__global__ void f() {}\n", ("-cubin",)),
    "ninja": ("build.ninja", "build all: phony\n", ("-f",)),
}
BUILD_S = 120
TRYING = threading.Lock()


def why_unsupported(language: str, device_type: DeviceType, source: str = "") -> str | None:
    """Why this machine cannot judge a kernel. `source` is the text of its files."""
    if why := languages.why_unavailable(language, device_type, source):
        return why
    faults = (build_fault(tool) for tool in languages.get(language).tools(device_type, source) if tool in BUILDS)
    return next((f"{languages.label(language)} kernels need {fault}" for fault in faults if fault), None)


def supported(device_type: DeviceType) -> tuple[str, ...]:
    with TRYING:  # a second caller waits for the builds that the first has begun
        return tuple(name for name in languages.every() if not why_unsupported(name, device_type))


@cache
def build_fault(tool: str) -> str | None:
    """Builds a small file, confined as a runner is and with a runner's environment."""
    program, (name, text, arguments) = toolchain.find(tool), BUILDS[tool]
    with tempfile.TemporaryDirectory(prefix="opboard-") as folder:
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            return (
                f"a temporary folder where what they build may run; set TMPDIR, since {Path(folder).parent} is noexec"
            )
        Path(folder, name).write_text(text)
        environment = scrubbed_environment("cpu") | {"HOME": folder, "TMPDIR": folder}
        host_compiler = ["-ccbin", environment["CC"]] if tool == "nvcc" and "CC" in environment else []  # as torch does
        command = [sys.executable, "-P", "-c", CONFINED, str(program), *host_compiler, *arguments, name]
        try:
            done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, timeout=BUILD_S)
        except subprocess.TimeoutExpired:
            return f"{program}, which built nothing within {BUILD_S} s here"
    if not done.returncode:
        return None
    lines = os.fsdecode(done.stderr or done.stdout).strip().splitlines() or [f"exit status {done.returncode}"]
    cause = next((line for line in lines if "error" in line.lower()), lines[-1])
    return f"{program}, which fails here when it is confined: {cause[:300]!a}"
