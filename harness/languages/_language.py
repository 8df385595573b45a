"""What a language's file defines."""

import os
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from harness.results import DeviceType

# PyPI's ninja and django-ninja overwrite each other.
ADVICE = {"ninja": "ninja (apt install ninja-build, not pip)"}


class Evidence(NamedTuple):
    """What one of a kernel's files holds, comments aside."""

    modules: frozenset[str]  # the top-level ones that it imports
    words: frozenset[str]  # names, attributes and keywords
    suffix: str


@dataclass(frozen=True)
class Language:
    name: str
    label: str
    precedence: int  # of those that a kernel uses, the highest names it
    is_used: Callable[[Evidence], bool]
    devices: tuple[DeviceType, ...]
    # Templates for `string.Template`: `$function`, `$parameters`, `$tensor` (the first one) and `$module`.
    starter: str
    prompt: str
    modules: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()

    def lacking(self) -> list[str]:
        """What this machine would need to install."""
        missing = [f"the Python package {module}" for module in self.modules if find_spec(module) is None]
        return missing + [ADVICE.get(program, program) for program in self.programs if not _has_program(program)]


def _has_program(name: str) -> bool:
    # Where torch's extension builder looks for nvcc, besides PATH.
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    return bool(shutil.which(name) or shutil.which(name, path=os.path.join(toolkit, "bin")))
