"""Source as HTML lines, and the difference between two kernels."""

import difflib
from collections.abc import Iterator
from posixpath import splitext
from typing import NamedTuple

from django.utils.html import escape
from django.utils.safestring import SafeString, mark_safe
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import get_lexer_by_name

from leaderboard.models import Kernel, Run

LEXERS = {".py": "python", ".toml": "toml", ".json": "json", ".c": "c", ".cu": "cuda", ".cuh": "cuda"}
LEXERS |= dict.fromkeys((".cc", ".cpp", ".cxx", ".h", ".hh", ".hpp", ".hxx", ".inc", ".inl"), "cpp")
# Lexers and difflib take worse than linear time on some input. Past these limits the text is shown as it is.
MOST_HIGHLIGHTED = 64_000
LONGEST_HIGHLIGHTED_LINE = 1000
MOST_DIFFED_LINES = 1500
MOST_SHOWN_LINES = 20_000
# These reorder or hide the text around them, so that code could read otherwise than it runs.
INVISIBLE = {
    code: f'<span class="err">U+{code:04X}</span>' for code in (*range(0x202A, 0x202F), *range(0x2066, 0x206A))
}


class Code(NamedTuple):
    html: SafeString
    cut: bool  # whether lines were left out


def code(path: str, text: str) -> Code:
    """Each line is a link to itself."""
    lines = text.removesuffix("\n").split("\n")
    lexer = LEXERS.get(splitext(path)[1].lower())
    if lexer and len(text) <= MOST_HIGHLIGHTED and max(map(len, lines)) <= LONGEST_HIGHLIGHTED_LINE:
        marked = highlight(text, get_lexer_by_name(lexer, stripnl=False), HtmlFormatter(nowrap=True))
        lines = marked.removesuffix("\n").split("\n")
    else:
        lines = [escape(line) for line in lines[: MOST_SHOWN_LINES + 1]]
    html = "".join(
        f'<span class="line" id="L{number}"><a href="#L{number}" data-line="{number}" tabindex="-1" '
        f'aria-label="Line {number}"></a>{line}\n</span>'
        for number, line in enumerate(lines[:MOST_SHOWN_LINES], 1)
    )
    return Code(mark_safe(html if html.isascii() else html.translate(INVISIBLE)), len(lines) > MOST_SHOWN_LINES)


def kernel_diff(a: Run, b: Run, op: str) -> list[str]:
    """A unified diff of the two kernels, then of their helpers by path."""

    def texts(run: Run) -> dict[str, tuple[str, list[str]]]:
        kernel: Kernel | None = run.backend.kernels.filter(op=op).first()
        files = run.backend.files(kernel.paths) if kernel else {}
        return {
            path if index else "": (f"{run.pk}/{path}", content.decode(errors="replace").splitlines())
            for index, (path, content) in enumerate(files.items())
        }

    def lines() -> Iterator[str]:
        budget = 2 * MOST_DIFFED_LINES
        for key in sorted(old.keys() | new.keys()):
            (old_name, before), (new_name, after) = (side.get(key, ("/dev/null", [])) for side in (old, new))
            if before != after and (size := len(before) + len(after)) <= budget:
                budget -= size
                yield from difflib.unified_diff(before, after, old_name, new_name, lineterm="")
            elif before != after:
                yield f"@@ {old_name} and {new_name} differ, but are too long to compare here @@"

    old, new = texts(a), texts(b)
    return list(lines())
