"""Finds the backend within an upload, and keeps the files that belong to it."""

import re
from collections.abc import Iterator
from posixpath import basename, dirname, join

from harness.backend import bare_cuda, meta
from harness.backend.entries import MAX_SOURCE, Entries
from harness.backend.filetypes import DATA, LICENCE, is_compiled, is_report, is_source, suffix
from harness.backend.names import FUNCTION_SUFFIX, Names, kernel_file
from harness.backend.records import Problem
from harness.backend.text import decode, read_text
from harness.errors import InputError

RUN_FOLDER = re.compile(r".*run_\d.*")
SUMMARY_SUFFIX = "_summary.txt"
SUMMARY_HEAD = 4096
BEST_ATTEMPT = re.compile(r"^[ \t]*Best Kernel Attempt:[ \t]*(\d{1,9})[ \t]*/[ \t]*(\d{1,9})", re.M)
MODEL = re.compile(r"^Model:[ \t]*([!-~][ -~]{0,199})$", re.M)
QUOTED_DATA_FILE = re.compile(rb"""["'/]([\w.-]{1,80}\.(?:json|ya?ml|toml|csv|txt))["']""")


class SeveralRuns(InputError):
    """The upload holds more than one backend. Read it again with one of `choices`."""

    def __init__(self, choices: tuple[str, ...]) -> None:
        super().__init__(choices)
        self.choices = choices

    def __str__(self) -> str:
        more = f" and {len(self.choices) - 20} more" if len(self.choices) > 20 else ""
        return f"there are {len(self.choices)} backends here; choose which one: {', '.join(self.choices[:20])}{more}"


def ancestors(path: str) -> Iterator[str]:
    """From the nearest folder up to the top, which is ""."""
    while path:
        path = dirname(path)
        yield path


def backend_entries(entries: Entries, names: Names, choose: str | None) -> Entries:
    """The entries of one backend, by their paths within it."""
    roots = _roots(entries, names)
    root = _chosen_root(sorted(roots), choose)
    inside = {
        path.removeprefix(f"{root}/") if root else path: entry
        for path, entry in entries.items()
        if next((folder for folder in ancestors(path) if folder in roots), None) == root
    }
    # A repository may keep its settings above the folder of kernels.
    for folder in (root, *ancestors(root)):
        for spelling in (meta.FILE, meta.FILE.capitalize(), f"{meta.FILE}.txt"):
            if join(folder, spelling) in entries:
                return inside | {meta.FILE: entries[join(folder, spelling)]}
    return inside


def _roots(entries: Entries, names: Names) -> set[str]:
    """The folders that hold op folders or flat kernel files. Doubtful signs count only where there are no sure ones."""
    with_folders, flat, doubtful, unknown = (set[str]() for _ in range(4))
    for path, entry in entries.items():
        file, folder = kernel_file(path), dirname(path)
        if not (path.endswith(".py") or (path.endswith(".cu") and "_implementation" in path)):
            continue
        named_folder, named_file = bool(names.ops(basename(folder))), bool(file and names.ops(file.name))
        if named_folder or named_file:
            sure = "_implementation" in basename(path) or FUNCTION_SUFFIX in decode(entry.read(MAX_SOURCE))
            if named_folder:
                (with_folders if sure else doubtful).add(dirname(folder))
            else:
                (flat if sure else doubtful).add(folder)
        elif file:
            unknown.add(dirname(folder) if file.name == basename(folder) else folder)
    # A folder inside a backend is part of it, unless it is a run or has settings of its own.
    sure_roots = with_folders | flat
    roots = {
        folder
        for folder in sure_roots
        if sure_roots.isdisjoint(ancestors(folder))
        or RUN_FOLDER.fullmatch(basename(folder))
        or (folder in with_folders and join(folder, meta.FILE) in entries)
    }
    others = doubtful or unknown
    return roots or {folder for folder in others if others.isdisjoint(ancestors(folder))} or {""}


def _chosen_root(roots: list[str], choose: str | None) -> str:
    choices = tuple(root or "." for root in roots)
    if not choose:
        if len(roots) > 1:
            raise SeveralRuns(choices)
        return roots[0]
    wanted = choose.replace("\\", "/").strip("/")
    fitting = [wanted] if wanted in choices else [one for one in choices if f"/{wanted}/" in f"/{one}/"]
    if len(fitting) > 1:
        raise SeveralRuns(tuple(fitting))
    if not fitting:
        raise InputError(f"there is no run named {choose[:200]!r} here; the runs are {', '.join(choices[:20])}")
    return roots[choices.index(fitting[0])]


def kept_files(entries: Entries, names: Names) -> tuple[dict[str, bytes], list[Problem]]:
    """Source, settings and licence, the data files that source names, and the lines of a summary that matter."""
    problems = _compiled(entries, names) + _misnamed(entries, names)
    files = {
        path: read_text(path, entry)
        for path, entry in entries.items()
        if is_source(path) or path == meta.FILE or (LICENCE.fullmatch(basename(path)) and entry.size <= MAX_SOURCE)
    }
    if data := [path for path in entries if suffix(path) in DATA and path not in files and not is_report(path)]:
        named = {name.decode() for path in files if is_source(path) for name in QUOTED_DATA_FILE.findall(files[path])}
        files |= {path: read_text(path, entries[path]) for path in data if basename(path) in named}
    for path, entry in entries.items():
        name = basename(path).removesuffix(SUMMARY_SUFFIX)
        owner = basename(dirname(path)) or name  # add__Tensor/ may hold add.Tensor_summary.txt, or add_summary.txt
        if path.endswith(SUMMARY_SUFFIX) and names.related(name, owner):
            head = decode(entry.read(SUMMARY_HEAD))
            if best := BEST_ATTEMPT.search(head):
                model = f"Model: {found[1].strip()}\n" if (found := MODEL.search(head)) else ""
                kept = f"Best Kernel Attempt: {best[1]}/{best[2]}\n{model}"
                files[join(dirname(path), owner + SUMMARY_SUFFIX)] = kept.encode()
    return dict(sorted((files | bare_cuda.loaders(files, names)).items())), problems


def _misnamed(entries: Entries, names: Names) -> list[Problem]:
    """An op folder's only kernel, saved as a notebook or with .txt added."""
    with_source = {dirname(path) for path in entries if is_source(path)}
    return [
        Problem(path, "is not judged: a kernel is a .py file")
        for path in entries
        if path.endswith((".py.txt", ".ipynb")) and dirname(path) not in with_source and names.ops(dirname(path))
    ]


def _compiled(entries: Entries, names: Names) -> list[Problem]:
    """Refuses compiled code where a kernel would find it. Elsewhere it is left out."""
    kernel_folders = {path.partition("/")[0] for path in entries if kernel_file(path)}
    left_out: dict[str, Problem] = {}
    for path in sorted(filter(is_compiled, entries)):
        top, inside, _ = path.partition("/")
        if not inside or names.ops(top) or top in kernel_folders:
            raise InputError(f"{path} is compiled code; upload the source only, and build it when it is imported")
        left_out.setdefault(top, Problem(top, f"compiled code such as {path} was left out"))
    return list(left_out.values())
