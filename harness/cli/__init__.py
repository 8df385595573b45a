"""The command line. Each public module here is one subcommand, and defines `command`.

Subcommands import torch inside `command`, so that `--help` and `verify` work without it.
"""

import importlib
import os
import pkgutil
import sys
import traceback

import typer

from harness.errors import HarnessError, InputError

FAILED, UNUSABLE_INPUT, OUR_FAULT = 1, 2, 3


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Judge PyTorch backends: right answers first, then speed against eager.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(__path__):
        if not module.name.startswith("_"):
            command = importlib.import_module(f"{__name__}.{module.name}").command
            app.command(module.name.replace("_", "-"))(command)
    return app


def run(app: typer.Typer) -> None:
    """Run an app with the exit statuses that scripts rely on."""
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # eager warns about many an edge case
    try:
        app()
    except (InputError, HarnessError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(UNUSABLE_INPUT if isinstance(error, InputError) else OUR_FAULT)
    except Exception:
        traceback.print_exc()
        sys.exit(OUR_FAULT)


def main() -> None:
    run(build_app())
