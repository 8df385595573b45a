"""Imports a kernel. This runs the backend's code: only a runner and `enable` may call it."""

import hashlib
import importlib.machinery
import importlib.util
import operator
import shutil
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from types import ModuleType
from typing import Any, NamedTuple

import torch

from harness.compat.dispatcher import is_overload, is_overload_packet
from harness.compat.modules import NATIVE
from harness.ops import precision

# fmt: off
WATCHED_MODULES = (
    "builtins", "time", "os", "json", "socket", "threading", "math", "numpy", "torch", NATIVE, "torch.cuda",
    "torch.nn.functional", "torch.library", "torch.testing", "triton.testing",
)
# fmt: on
WATCHED_CLASSES = (torch.Tensor, torch.cuda.Event, torch.cuda.Stream, torch.cuda.CUDAGraph, torch.nn.Module)


class Loaded(NamedTuple):
    function: Callable[..., Any]
    patched: list[str]  # what the import replaced in Python or torch; it has been put back


def working_copy(source: Path, copy: Path, needed: list[str]) -> Path:
    """Kernels build beside their own files, so a runner imports from a copy. Other ops' folders are only linked."""
    if not copy.exists():
        copy.mkdir()
        own = {PurePosixPath(path).parts[0] for path in needed}
        for entry in source.iterdir():
            if entry.is_file():
                shutil.copyfile(entry, copy / entry.name)
            elif entry.name in own:
                shutil.copytree(entry, copy / entry.name, copy_function=shutil.copyfile)
            else:
                (copy / entry.name).symlink_to(entry)
    return copy


def load_kernel(root: Path, path: str, function: str) -> Loaded:
    """Helpers can be imported from the kernel's folder and the backend's root, by name or relatively."""
    file = root / path
    for folder in dict.fromkeys(map(str, (root, file.parent))):
        if folder in sys.path:
            sys.path.remove(folder)
        sys.path.insert(0, folder)
    package = "_backend_" + hashlib.sha256(bytes(root)).hexdigest()[:8]
    add_package(package, root)
    folder_so_far = root
    for part in PurePosixPath(path).parent.parts:
        package, folder_so_far = f"{package}.{part.replace('.', '_')}", folder_so_far / part
        add_package(package, folder_so_far)
    with patches_undone() as patched:
        module = import_file(f"{package}.{file.stem.replace('.', '_')}", file)
    return Loaded(getattr(module, function), patched)


@contextmanager
def imports_watched(root: Path, entered: Callable[[str], None]) -> Iterator[None]:
    """Calls `entered` with a file's path within `root` whenever its import begins, or goes on after an inner one."""
    loader: Any = importlib.machinery.SourceFileLoader
    execute, stack = loader.exec_module, list[str]()

    def executing(self: Any, module: ModuleType) -> None:
        if not Path(self.path).is_relative_to(root):
            execute(self, module)
            return
        stack.append(Path(self.path).relative_to(root).as_posix())
        try:
            entered(stack[-1])
            execute(self, module)
        finally:
            stack.pop()
            if stack:
                entered(stack[-1])

    loader.exec_module = executing
    try:
        yield
    finally:
        del loader.exec_module


def add_package(name: str, folder: Path) -> None:
    if name not in sys.modules:
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder)]
        sys.modules[name] = importlib.util.module_from_spec(spec)


def import_file(name: str, file: Path) -> ModuleType:
    if name in sys.modules:
        return sys.modules[name]
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        sys.modules.pop(name, None)
        raise
    return module


@contextmanager
def patches_undone() -> Iterator[list[str]]:
    """Puts back the functions, modules and flags that the body replaces, and lists them."""
    modules = {name: sys.modules[name] for name in WATCHED_MODULES if name in sys.modules}
    owners: dict[str, Any] = modules | {f"{cls.__module__}.{cls.__name__}": cls for cls in WATCHED_CLASSES}
    before = {name: dict(vars(owner)) for name, owner in owners.items()}
    aten, ops = torch.ops.aten, ops_and_overloads()
    flags, dtype = precision.get_flags(), torch.get_default_dtype()
    patched: list[str] = []
    try:
        yield patched
    finally:
        for name, module in modules.items():
            if sys.modules.get(name) is not module:
                sys.modules[name] = module
                patched.append(name)
        for name, owner in owners.items():
            patched += [f"{name}.{attribute}" for attribute in restore(owner, before[name])]
        if torch.ops.aten is not aten:
            torch.ops.aten = aten  # type: ignore[attr-defined]
            patched.append("torch.ops.aten")
        if not same_objects(ops, ops_and_overloads()):
            patched += [f"torch.ops.aten.{name}" for name in restore_ops()]
        changed = {name: value for name, value in flags.items() if precision.get_flags()[name] != value}
        precision.set_flags(changed)
        patched += [f"torch.backends.{name}" for name in changed]
        if torch.get_default_dtype() != dtype:
            torch.set_default_dtype(dtype)
            patched.append("the default dtype")


def restore(owner: Any, before: dict[str, Any]) -> Iterator[str]:
    now = dict(vars(owner))
    if list(now) == list(before) and same_objects(now.values(), before.values()):
        return  # the usual case, which `enable` meets thousands of times
    for name, old in before.items():
        if callable(old) and now.get(name) is not old and not is_torchs_own(now.get(name)):
            setattr(owner, name, old)
            yield name
    if isinstance(owner, type):  # most of Tensor's methods are inherited, so a patch adds a name
        for name in now.keys() - before.keys():
            if hasattr(owner.__mro__[1], name) and not is_torchs_own(now[name]):
                delattr(owner, name)
                yield name


def same_objects(ones: Collection[Any], others: Collection[Any]) -> bool:
    return len(ones) == len(others) and all(map(operator.is_, ones, others))


def ops_and_overloads() -> list[Any]:
    """All that `torch.ops.aten` and its ops hold. Comparing two such lists is far quicker than `restore_ops`."""
    found = list(vars(torch.ops.aten).values())
    for packet in list(filter(is_overload_packet, found)):
        found += vars(packet).values()
    return found


def restore_ops() -> Iterator[str]:
    """`torch.ops.aten` makes its attributes, and theirs, when they are first read. So deleting a patch undoes it."""
    for name, packet in list(vars(torch.ops.aten).items()):
        if not is_overload_packet(packet) or packet.__name__ != name:
            if callable(packet):
                delattr(torch.ops.aten, name)
                yield name
            continue
        for which, found in list(vars(packet).items()):
            if not which.startswith("_") and not (is_overload(found) and found.__name__ == f"{name}.{which}"):
                delattr(packet, which)
                yield f"{name}.{which}"


def is_torchs_own(value: Any) -> bool:
    """Importing parts of torch, such as dynamo, wraps a few of its own functions."""
    code = getattr(value, "__code__", None)
    return code is not None and code.co_filename.startswith(torch.__path__[0] + "/") and hasattr(value, "__wrapped__")
