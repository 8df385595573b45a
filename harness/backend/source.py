"""What is known about a backend's source files, each scanned when it is first asked for."""

import json
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from posixpath import basename, dirname, join, normpath
from typing import Self

from harness.backend import scanner
from harness.backend.filetypes import is_source
from harness.errors import HarnessError
from harness.results import Record
from harness.suite.index import Op

# Of the scanner's processor time, so that a busy machine gives the same answers.
SECONDS_A_FILE = 3
SECONDS_A_BACKEND = 10


class Signature(Record):
    positional: tuple[str, ...]
    keyword_only: tuple[str, ...]
    required: tuple[str, ...]
    any_positional: bool
    any_keyword: bool

    def misfit(self, op: Op) -> str | None:
        """Why no call of the op can reach a function with these parameters."""
        by_position = [param for param in op.params if not param.keyword_only]
        by_name = {param.name for param in op.params if param.keyword_only}
        accepted = {*self.positional, *self.keyword_only}
        for index, param in enumerate(op.params):
            in_reach = not param.keyword_only and (self.any_positional or index < len(self.positional))
            named = (
                param.name in self.keyword_only or self.any_keyword or (param.keyword_only and param.name in accepted)
            )
            if param.default is None and not in_reach and not named:
                return f"has no parameter for {param.name}"
        given = {*self.positional[: len(by_position)], *by_name, *(param.name for param in by_position)}
        extra = [name for name in self.required if name not in given]
        return f"needs an argument {extra[0][:80]} that the op does not have" if extra else None


class Facts(Record):
    error: str | None = None
    functions: dict[str, Signature | None] = {}  # noqa: RUF012 (pydantic copies it)
    open_ended: bool = False  # it may bind names that cannot be seen without running it
    imports: tuple[str, ...] = ()
    words: frozenset[str] = frozenset()
    mentions: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


# Our lack of time is no fault of a kernel's: the runner finds out whether it loads.
UNSCANNED = Facts(open_ended=True, notes=("was too large to be looked over before it ran",))


class Sources:
    def __init__(self, files: dict[str, bytes]) -> None:
        self.files = files
        self._facts: dict[str, Facts] = {}
        self._uses: dict[tuple[str, str], set[str]] = {}
        self._process: subprocess.Popen[bytes] | None = None
        self._seconds = 0.0
        self._by_name: dict[str, list[str]] = {}
        for path in files:
            self._by_name.setdefault(basename(path), []).append(path)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self._process.kill()
            with suppress(OSError), self._process:  # closes the pipes and waits
                self._process = None

    def facts(self, path: str) -> Facts:
        if not is_source(path):
            return Facts()
        if path not in self._facts:
            self._facts[path] = self._scan(path) if self._seconds < SECONDS_A_BACKEND else UNSCANNED
        return self._facts[path]

    def _scan(self, path: str) -> Facts:
        if self._process is None:
            command = [sys.executable, "-I", "-S", "-W", "ignore", scanner.__file__, str(SECONDS_A_FILE)]
            try:
                pipe = subprocess.PIPE
                self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
            except OSError as error:
                raise HarnessError(f"cannot start the source scanner: {error}") from error
        assert self._process.stdin and self._process.stdout
        try:
            self._process.stdin.write(json.dumps([self.files[path].decode(), path.endswith(".py")]).encode() + b"\n")
            self._process.stdin.flush()
            facts, seconds = json.loads(self._process.stdout.readline())
            self._seconds += seconds
            return Facts.model_validate(facts)
        except (OSError, ValueError):
            self.__exit__()
            self._seconds += SECONDS_A_FILE
            return UNSCANNED

    def reached_from(self, kernel: str, beside: Iterable[str] = ()) -> set[str]:
        """These files, and every file that they import, include or name, directly or not."""
        reached = {kernel, *beside}
        waiting = sorted(reached)
        while waiting:
            key = (waiting.pop(), dirname(kernel))
            if key not in self._uses:
                self._uses[key] = set(self._used_by(*key))
            waiting += self._uses[key] - reached
            reached |= self._uses[key]
        return reached

    def _used_by(self, path: str, kernel_folder: str) -> Iterator[str]:
        facts = self.facts(path)
        for module in facts.imports:
            dots = len(module) - len(module.lstrip("."))
            above = normpath(join(dirname(path), *[".."] * (dots - 1))).removeprefix(".")
            for stem in {above} if dots else {kernel_folder, dirname(path), ""}:
                for part in module[dots:].split("."):
                    stem = join(stem, part)
                    yield from (found for found in (f"{stem}.py", f"{stem}/__init__.py") if found in self.files)
        for name in facts.mentions:
            beside = join(dirname(path), name)
            yield from [beside] if beside in self.files else self._by_name.get(name, [])
