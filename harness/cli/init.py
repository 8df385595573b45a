import shlex
from pathlib import Path
from typing import Annotated

import typer

from harness import languages
from harness.backend.starter import write_starter


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where to write. Code that is there is kept.")],
    ops: Annotated[str, typer.Option(help="Overloads or families, with commas: relu,add.Tensor")] = "relu",
    language: Annotated[str, typer.Option(help=", ".join(sorted(languages.every())))] = "triton",
) -> None:
    """Start a backend: a folder for each op, with its signature, its schema and sample cases."""
    for path, written in write_starter(folder, ops.split(","), language).items():
        print(f"{'wrote' if written else 'kept'} {folder / path}")
    if why := languages.why_unavailable(language, "cuda"):
        print(f"note: {why}")
    print(f"next: opboard eval {shlex.quote(str(folder))}")
