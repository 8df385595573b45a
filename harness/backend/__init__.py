"""Reads a backend from a folder or a zip. Nothing here imports torch, or imports or runs what it reads."""

from harness.backend.entries import MAX_ZIPPED
from harness.backend.layout import SeveralRuns
from harness.backend.meta import Meta
from harness.backend.names import folder_name, function_name
from harness.backend.read import from_files, read_backend, read_files, read_zip
from harness.backend.records import Backend, Kernel, Problem, hash_files

__all__ = [
    "MAX_ZIPPED",
    "Backend",
    "Kernel",
    "Meta",
    "Problem",
    "SeveralRuns",
    "folder_name",
    "from_files",
    "function_name",
    "hash_files",
    "read_backend",
    "read_files",
    "read_zip",
]
