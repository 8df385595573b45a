import sys

from rich.console import Console


def table_console() -> Console:
    """A pipe or a file has no width, so no cell is broken across its lines."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def printable(text: str) -> str:
    """Someone else's text, with nothing left in it that a terminal would obey."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
