import contextlib
import json
import os
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from harness.cli import FAILED
from harness.errors import InputError


def command(
    path: Annotated[Path, typer.Argument(help="A backend or an artifact.", show_default=False)],
    device: Annotated[Literal["cpu", "cuda"] | None, typer.Option(help="By default the GPU, if there is one.")] = None,
    dtype: Annotated[
        Literal["bf16", "f16", "f32"] | None,
        typer.Option(help="By default bf16 on a GPU and f32 on the CPU, if the backend serves that."),
    ] = None,
    size: Annotated[
        Literal["tiny", "small", "gpt2"] | None, typer.Option(help="By default small on a GPU and tiny on the CPU.")
    ] = None,
    steps: Annotated[int, typer.Option(min=1, max=10_000, help="Of the loss curve.")] = 50,
    force: Annotated[bool, typer.Option("--force", help="Use an artifact's kernels on every shape.")] = False,
    out: Annotated[Path, typer.Option(help="Write the page with both loss curves here.")] = Path("model-check.html"),
    trace: Annotated[Path | None, typer.Option(help="Also write the model's calls here, for `eval --shapes`.")] = None,
    json_output: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Train a small GPT on a backend and on eager, and compare. This runs the backend's code unconfined.

    Exits with 0 if logits, gradients and loss curve agree, 1 if they do not, and 2 for unusable input.
    """
    for file in filter(None, (out, trace)):
        if file.is_dir() or not os.access(file if file.exists() else file.parent, os.W_OK):
            raise InputError(f"cannot write {file}: it must be a file in a folder that exists")
    from harness.dispatch import enable
    from harness.modelcheck import check, gpt, report
    from harness.suite.traces.text import DTYPES, write_trace

    # What a kernel prints must not end up in the JSON.
    with contextlib.redirect_stdout(sys.stderr):
        kernels = enable(path, device=device, force=force)
        kernels.disable()
        on_gpu = kernels.device == "cuda"
        preferred = ["bf16", "f16", "f32"] if on_gpu else ["f32", "bf16", "f16"]
        track: str = dtype or min(preferred, key=lambda one: one not in kernels.tracks)
        size = size or ("small" if on_gpu else "tiny")
        training = check.Training(gpt.SIZES[size], kernels.device, DTYPES[track], steps)
        if trace:
            trace.write_text(write_trace(training.trace()), encoding="utf-8")
        how = "chosen by shape" if kernels.by_shape else "on every shape"
        found = check.check(
            kernels, training, f"{steps} steps of the {size} GPT in {track} on {kernels.device}, kernels {how}"
        )
    print(json.dumps(report.as_json(found)) if json_output else report.as_text(found))
    out.write_text(report.as_page(found), encoding="utf-8")
    print(f"The loss curves are in {out}.", file=sys.stderr)
    if not found.served_calls:
        print("No kernel ran in this model, so this says nothing about the kernels.", file=sys.stderr)
    raise typer.Exit(0 if found.passed else FAILED)
