import json
import math
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Table
from rich.text import Text

from harness.cli._options import AllowUnconfined, JsonOutput, Queue, option
from harness.cli._table import table_console
from harness.cli._text import printable
from harness.errors import InputError
from harness.generate import Judge
from harness.generate.report.figures import ModelFigures, Price, compare
from harness.generate.report.study import Study
from harness.generate.report.tables import notes, tables


def command(
    folders: Annotated[list[Path], typer.Argument(metavar="DIR...", help="Folders that `opboard generate` wrote.")],
    out: Annotated[Path | None, option("The folder for the files. Default: report, or none with --json.")] = None,
    price: Annotated[
        list[str] | None,
        option("Of a million prompt and reply tokens. Give it for each model.", metavar="MODEL=IN,OUT"),
    ] = None,
    measure: Annotated[bool, typer.Option(help="Judge and time each chain's best kernel afresh.")] = True,
    shared_ops: Annotated[bool, option("Count only the ops that every folder has.", "--shared-ops")] = False,
    queue: Queue = None,
    allow_unconfined: AllowUnconfined = False,
    json_output: JsonOutput = False,
) -> None:
    """Compare models: pass@k, speed, failures and cost, as tables, plots and data."""
    from harness.generate.report.files import as_json, write_report

    studies = [Study.read(folder) for folder in {folder.resolve(): folder for folder in folders}.values()]
    prices = dict(read_price(text, studies) for text in price or ())
    if shared_ops:
        if not (ops := set.intersection(*({*study.chains_by_op()} for study in studies))):
            raise InputError("these folders have no op in common")
        for study in studies:
            study.keep_only(ops)
    if out := out or (None if json_output else Path("report")):
        make_folder(out)
    if measure:
        measure_afresh(studies, queue, allow_unconfined)
    models = compare(studies, prices)
    written = write_report(models, out) if out else []
    if json_output:
        print(json.dumps(as_json(models)))
    else:
        print_report(models)
        print(f"\nwrote {', '.join(map(str, written))}")


def read_price(text: str, studies: list[Study]) -> tuple[str, Price]:
    model, _, amounts = text.rpartition("=")
    try:
        prompt, reply = (float(amount.strip().removeprefix("$")) for amount in amounts.split(","))
        if not (0 <= prompt < math.inf and 0 <= reply < math.inf):
            raise ValueError
    except ValueError:
        raise InputError(f"--price takes MODEL=IN,OUT, such as coder=0.5,2, not {text!r}") from None
    if model not in (known := dict.fromkeys(study.task.model for study in studies)):
        raise InputError(f"--price names {model!r}, but the models are {', '.join(known)}")
    return model, Price(prompt, reply)


def make_folder(out: Path) -> None:
    """Before the measuring, which is slow."""
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror}") from None


def measure_afresh(studies: list[Study], queue: str | None, allow_unconfined: bool) -> None:
    to_measure = [study for study in studies if any(map(study.recorded_best, study.history.chains))]
    for device in dict.fromkeys(study.task.device for study in to_measure):
        try:
            judge = Judge(device, allow_unconfined=allow_unconfined, queue=queue)
        except InputError as error:
            raise InputError(f"cannot measure afresh (--no-measure takes the recorded times): {error}") from None
        with judge:
            for study in to_measure:
                if study.task.device == device:
                    print(f"Measuring the best kernels of {study.path} afresh", file=sys.stderr)
                    study.measure(judge.many)


def print_report(models: list[ModelFigures]) -> None:
    console = table_console()
    for title, _, (header, *rows) in tables(models):
        table = Table(box=None, pad_edge=False)
        for name in (title, *header[1:]):
            table.add_column(Text(printable(name)), overflow="fold")
        for row in rows:
            table.add_row(*(Text(printable(cell)) for cell in row))
        console.print(table, "")
    for note in notes(models):
        print(printable(note))
