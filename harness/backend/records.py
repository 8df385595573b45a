"""A backend once it has been read."""

import hashlib
import io
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from harness.backend.meta import Meta


@dataclass(frozen=True, order=True)
class Problem:
    """Something wrong with one file or folder. It does not stop the other ops."""

    path: str
    message: str

    def __str__(self) -> str:
        return f"{self.path}: {self.message}"


@dataclass(frozen=True)
class Kernel:
    op: str
    path: str
    function: str
    chosen: str  # why this file
    language: str
    family: bool  # from a folder that names no single overload
    helpers: tuple[str, ...]  # the other files that it needs
    hash: str  # of its file and its helpers
    lines: int  # of its own file
    notes: tuple[str, ...] = ()
    error: str | None = None  # why it cannot be loaded


@dataclass(frozen=True)
class Backend:
    name: str
    hash: str
    files: dict[str, bytes] = field(repr=False)  # UTF-8 with LF line ends, by POSIX path
    meta: Meta
    kernels: dict[str, Kernel] = field(repr=False)
    problems: tuple[Problem, ...]
    # Folders that play no part. They are for the author alone, since their names may be private.
    skipped: tuple[Problem, ...] = field(default=(), compare=False)

    def source_of(self, kernel: Kernel) -> bytes:
        """The kernel's file and its helpers."""
        return b"\n".join(self.files[path] for path in (kernel.path, *kernel.helpers))

    def to_zip(self) -> bytes:
        return zip_files(self.files)

    def write_to(self, folder: str | Path) -> None:
        for path, content in self.files.items():
            target = Path(folder, path)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)


def zip_files(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same zip: it holds no dates."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(files):
            entry = zipfile.ZipInfo(path)
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, files[path], zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def hash_of(digests: Mapping[str, str], paths: Iterable[str]) -> str:
    """The SHA-256 of what `sha256sum` prints for these files in sorted order, so that anyone can check it."""
    listing = "".join(f"{digests[path]}  {path}\n" for path in sorted(paths))
    return hashlib.sha256(listing.encode()).hexdigest()


def digests_of(files: Mapping[str, bytes]) -> dict[str, str]:
    return {path: hashlib.sha256(content).hexdigest() for path, content in files.items()}


def hash_files(files: Mapping[str, bytes]) -> str:
    """A backend's hash, from its clean files. Artifacts depend on it, so it never changes."""
    return hash_of(digests_of(files), files)
