"""What a file is, going by its name."""

import re
from posixpath import basename, splitext

SOURCE = frozenset({".py", ".cu", ".cuh", ".c", ".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl"})
DATA = frozenset({".json", ".yaml", ".yml", ".toml", ".csv", ".txt"})

JUNK = frozenset({"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "node_modules", "site-packages", "venv"})
# KernelAgent leaves every worker's drafts beside the kernels.
AGENT_LOGS = re.compile(r"agent_logs|.+_session_session_.+")
REPORT = re.compile(
    r"readme(\.(txt|rst))?|run\.json|.*\.(md|log|jsonl)|.*(feedback|summary|result|failed_|conversation).*\.(txt|json|csv)",
    re.I,
)
COMPILED = re.compile(r".+\.(so(\.\d+)*|cubin|fatbin|ptx|hsaco|o|obj|a|lib|dll|dylib|exe|pyd|pyc|pyo)", re.I)
LICENCE = re.compile(r"(licen[cs]e|copying|notice)(\.(txt|md))?", re.I)
MACHINE_CODE = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\x50\xed\x55\xba", b"!<arch>\n")  # and Mach-O, fatbin, ar


def suffix(path: str) -> str:
    return splitext(path)[1].lower()


def is_junk(name: str) -> bool:
    """A file or folder that a tool left behind. It is skipped unread."""
    return name.startswith(".") or name.lower() in JUNK or bool(AGENT_LOGS.fullmatch(name))


def is_report(path: str) -> bool:
    """A README, feedback, a log or a result file. It may be of any size, and is no part of the backend."""
    return bool(REPORT.fullmatch(basename(path))) and not LICENCE.fullmatch(basename(path))


def is_source(path: str) -> bool:
    return suffix(path) in SOURCE


def is_compiled(path: str) -> bool:
    return not is_source(path) and bool(COMPILED.fullmatch(basename(path)))
