"""A run, for a terminal."""

import shlex
import sys

from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness import scores
from harness.artifact.references import Speedups
from harness.cli._figures import (
    broken_families,
    geomean_over_best,
    is_withheld,
    not_judged,
    over_best,
    spelt,
    summaries,
)
from harness.protocol.text import clip
from harness.results import FAILING, DeviceType, OpResult, Run, Timing

COLOURS = {"verified": "green", **dict.fromkeys(FAILING, "red")}
FAILURES_SHOWN = 2


def say(text: str, style: str = "") -> None:
    Console(highlight=False, markup=False, emoji=False).print(Text(clip(text, 6000), style), soft_wrap=True)


def table_console() -> Console:
    """A pipe or a file has no width, so no cell is broken across its lines."""
    return Console(highlight=False, width=None if sys.stdout.isatty() else 200)


def print_run(run: Run, path: str = ".", op_set: str | None = None, bests: Speedups | None = None) -> None:
    """`path` is where the backend lies, for the commands that run a failed case again."""
    board, over = run.environment.board, over_best(run, bests)
    confined = "" if run.environment.confined else ", UNCONFINED"
    say(
        f"{run.backend_name} on {board.device} (torch {board.torch_minor}, suite {board.suite_version}{confined})",
        "bold",
    )
    table_console().print(table(run, over))
    for problem in run.problems:
        say(f"problem: {problem}", "yellow")
    for label, lines in explanations(run, path):
        say(f"\n{label}", "bold")
        for line in lines:
            say("  " + line.rstrip().replace("\n", "\n  "))
    commands = any(case.failure and case.failure.command for result in run.results for case in result.cases)
    if commands and not run.plan.reference:
        say("\nWith `debug` in place of `eval`, such a command shows the kernel's output and where it crashed.")
    for result in broken_families(run):
        say(
            f"\n{result.kernel} raises on every overload that it is named for, which is a failure. To see where:", "red"
        )
        say(f"  $ opboard debug {shlex.quote(path)} --ops {result.op} --tracks {result.track}")
    for track, summary in summaries(run, op_set).items():
        if summary.judged:
            figures = [f"{summary.verified} of {summary.judged} ops verified", f"pass rate {summary.pass_rate:.1%}"]
            figures += [f"geomean speedup {summary.geomean:.3f}x"] if summary.geomean else []
            figures += [f"coverage {summary.coverage:.1%}", f"score {summary.score:.3f}"] if summary.geomean else []
            geomean, ops = geomean_over_best(over, track, op_set)
            figures += [f"{geomean:.3f}x over the best of PyTorch on {ops} op{'s' * (ops > 1)}"] if geomean else []
            say(f"{track}{f' (set {op_set})' if op_set else ''}: {', '.join(figures)}", "bold")
    missed = [f"{number} {unit}{'s' * (number > 1)} ({cause})" for number, unit, cause in not_judged(run)]
    say(f"Not judged: {', '.join(missed) or 'nothing'}", "yellow" if missed else "")


def table(run: Run, over: Speedups) -> Table:
    device = run.environment.board.device_type
    rows = Table(box=None, pad_edge=False)
    for column in ("op", "track", "verdict", "cases", "speedup", "95% interval", *["over best"] * bool(over)):
        rows.add_column(column, justify="left" if column in ("op", "track", "verdict") else "right", overflow="fold")
    for result in run.results:
        speedup, unranked = scores.speedup(result, device), scores.speedup_over(result.unranked_timings, device)
        verdict = "passed" if result.verified and run.plan.case else spelt(result.verdict)
        untimed = "withheld" if is_withheld(result, device) else ""
        rows.add_row(
            result.op,
            result.track,
            Text(verdict, COLOURS.get(result.verdict, "yellow")),
            f"{result.passed}/{result.total}" if result.total else "",
            f"{speedup.value:.3f}x" if speedup else f"({unranked.value:.3f}x)" if unranked else untimed,
            f"{speedup.low:.3f} to {speedup.high:.3f}" if speedup else "unranked" if unranked else "",
            *([f"{best.value:.3f}x"] if (best := over.get((result.op, result.track))) else []),
        )
    return rows


def explanations(run: Run, path: str) -> list[tuple[str, tuple[str, ...]]]:
    """What there is to say about each result, once for all those with the same story."""
    stories: dict[tuple[str, ...], list[OpResult]] = {}
    for result in run.results:
        if lines := story(run, result, path):
            stories.setdefault(lines, []).append(result)
    return [
        (
            f"{', '.join(dict.fromkeys(r.op for r in results))} [{', '.join(dict.fromkeys(r.track for r in results))}]",
            lines,
        )
        for lines, results in stories.items()
    ]


def story(run: Run, result: OpResult, path: str) -> tuple[str, ...]:
    failed = [(case, case.failure) for case in result.cases if case.failure and case.failure.command]
    lines = []
    already_said = any(result.reason in problem for problem in run.problems)
    if result.reason and not already_said and not (failed and result.reason.endswith(failed[0][1].reason)):
        lines.append(f"{result.kernel}: {result.reason}")
    if failed:
        kinds = [f"{kind} {passed}/{total}" for kind, (passed, total) in result.by_kind().items() if passed < total]
        lines.append(f"{result.kernel} has failures of these kinds (passed/all): {', '.join(kinds)}")
    for case, failure in list({case.kind: (case, failure) for case, failure in reversed(failed)}.values())[
        -FAILURES_SHOWN:
    ]:
        command = failure.command.replace(" . ", f" {shlex.quote(path)} ", 1)
        lines += [f"{case.kind} case ({failure.arguments})", f"  {failure.reason}", failure.traceback, f"  $ {command}"]
    if result.verdict == "crashed" and result.log:
        lines.append(f"its last output:\n{result.log[-800:]}")
    if result.not_run and result.not_run < result.total:
        lines.append(f"{result.not_run} of its {result.total} cases were not run")
    if result.huge is False:
        lines.append(
            f"wrong on tensors that reach past element 2^31, which is no part of the verdict: {result.huge_reason}"
        )
    device = run.environment.board.device_type
    lines += [shape_line(timing, device) for timing in result.timings]
    lines += [f"{shape_line(timing, device)}, unranked" for timing in result.unranked_timings]
    if result.neighbour:
        counts = ", which counts in place of the public one near it" * scores.replaced_by_neighbour(result, device)
        lines.append(f"{shape_line(result.neighbour, device)}, on the secret shape{counts}")
    return (*filter(None, lines), *(f"note: {note}" for note in result.notes))


def shape_line(timing: Timing, device: DeviceType) -> str:
    times = scores.times(timing, device)
    measured = f"{times.kernel_us:,.1f} us, eager {times.eager_us:,.1f} us, {times.speedup:.2f}x"
    return f"({timing.arguments}): {f'time withheld: {timing.withheld}' if timing.withheld else measured}"
