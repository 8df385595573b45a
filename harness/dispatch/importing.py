"""Imports many kernels into a user's process, as if each had a runner to itself, and leaves that process as it was."""

import re
import shutil
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import NamedTuple

import torch

from harness.backend import Backend, Kernel
from harness.compat.dispatcher import overrides_undone
from harness.compat.tracing import modes_undone
from harness.ops.binding import Function
from harness.ops.loading import load_kernel, patches_undone

# A runner has imported these before any kernel, so no helper stands in for one.
TAKEN = sys.stdlib_module_names | {"harness", "numpy", "torch", "triton"}
ONE_AT_A_TIME = threading.RLock()


class Helpers:
    """Modules that kernels import by bare names, such as `utils`, which the model and other kernels may use too."""

    def __init__(self, root: Path) -> None:
        self.root = str(root)
        self.names: set[str] = set()
        self.modules: dict[str, ModuleType] = {}
        self.folders: list[str] = []

    @contextmanager
    def importable(self) -> Iterator[None]:
        with ONE_AT_A_TIME:
            clashes = any(name in sys.modules for name in self.names)
            hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if self._named(name)} if clashes else {}
            path, sys.path = sys.path, [*self.folders, *sys.path]
            sys.modules.update(self.modules)
            before = list(sys.modules)
            try:
                yield
            finally:
                added = () if list(sys.modules) == before else sys.modules.keys() - before  # seldom any
                new = {name: sys.modules[name] for name in added}
                self.modules |= {name: one for name, one in new.items() if self._owns(name, one)}
                self.folders, sys.path = [folder for folder in sys.path if folder not in path], path
                for name in self.modules:
                    sys.modules.pop(name, None)
                sys.modules.update(hidden)

    def _named(self, module: str) -> bool:
        return module.partition(".")[0] in self.names

    def _owns(self, name: str, module: ModuleType) -> bool:
        # Not by getattr, which would wake lazy modules.
        file = vars(module).get("__file__") if type(module) is ModuleType else None
        return self._named(name) or (str(file).startswith(self.root) and not name.startswith("_backend_"))


class Imported(NamedTuple):
    function: Function
    helpers: Helpers
    imports_late: bool  # whether a function imports a helper, so that every call needs them importable
    patched: list[str]  # what its import changed in Python or torch; that has been undone


class Importer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # Triton and compilers read a kernel's source when it is first called.
        self.root = Path(tempfile.mkdtemp(prefix="opboard-")).resolve()
        weakref.finalize(self, shutil.rmtree, self.root, ignore_errors=True)  # a TemporaryDirectory would warn
        backend.write_to(self.root)
        self.helpers: dict[PurePosixPath | None, Helpers] = {}

    def load(self, kernel: Kernel) -> Imported:
        home = PurePosixPath(kernel.path).parent
        modules = [PurePosixPath(path) for path in kernel.helpers if path.endswith(".py")]
        inside = [path.relative_to(home) for path in modules if path.is_relative_to(home)]
        names = {path.parts[0].removesuffix(".py") for path in modules + inside} - TAKEN
        # Kernels that use only the root's helpers share them, and so compile a shared extension once.
        helpers = self.helpers.setdefault(home if inside else None, Helpers(self.root))
        helpers.names |= names
        source = self.backend.source_of(kernel).decode()
        overrides = overrides_undone() if "library" in source else nullcontext(list[str]())
        with helpers.importable(), overrides as overridden, settings_kept() as changed:
            loaded = load_kernel(self.root, kernel.path, kernel.function)
        late = {
            word for line in re.findall(r"(?m)^[ \t]+(?:from|import) (.*)", source) for word in re.split(r"\W", line)
        }
        return Imported(loaded.function, helpers, bool(late & names), loaded.patched + changed + overridden)


@contextmanager
def settings_kept() -> Iterator[list[str]]:
    """Puts back, and lists, what a backend's code changes that a model would notice."""
    settings = {
        "the grad mode": (torch.is_grad_enabled, torch.set_grad_enabled),
        "the number of threads": (torch.get_num_threads, torch.set_num_threads),
        "deterministic algorithms": (torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms),
        "the default device": (
            torch.get_default_device,
            lambda old: torch.set_default_device(None if old.type == "cpu" else old),
        ),
    }
    before = {name: get() for name, (get, _) in settings.items()}
    changed: list[str] = []
    with patches_undone() as patched, modes_undone() as modes:
        try:
            yield changed
        finally:
            for name, (get, put) in settings.items():
                if get() != before[name]:
                    put(before[name])
                    changed.append(name)
    changed += modes + patched
