"""A model check as text, as JSON, and as a page that needs no network."""

import html
import math
from dataclasses import asdict
from typing import Any

from harness.modelcheck.check import ModelFindings

STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem; color: #1c2430; }
h1 { overflow-wrap: anywhere; }
table { border-collapse: collapse; margin: 1.5rem 0; font-variant-numeric: tabular-nums; }
th, td { white-space: nowrap; text-align: left; padding: .25rem 1.5rem .25rem 0; border-bottom: 1px solid #dde2e8; }
div.table { overflow-x: auto; }
"""
LINES = {"eager": {"color": "#9aa5b1", "width": 6}, "backend": {"color": "#0b5fcc", "width": 2}}

Table = list[tuple[str, ...]]


def heading(found: ModelFindings) -> str:
    if found.passed and not found.served_calls:
        return f"No kernel of {found.backend} ran"
    return f"{found.backend} {'agrees with' if found.passed else 'differs from'} eager"


def share(found: ModelFindings) -> str:
    served, calls = found.served_calls, found.calls
    return f"It served {served:,} of a step's {calls:,} calls ({served / max(calls, 1):.0%})."


def tables(found: ModelFindings) -> list[Table]:
    agreement: Table = [("compared", "relative error", "tolerance", "verdict", "worst at")]
    for name, one in found.comparisons.items():
        agreement.append(
            (name, f"{one.error:.1e}", f"{one.tolerance:.1e}", "ok" if one.passed else "FAILED", one.where)
        )
    times: Table = [("pass", "eager", "backend", "speedup")]
    both = ((*passes, passes.total_ms) for passes in (found.times["eager"], found.times["backend"]))
    for name, eager_ms, backend_ms in zip(("forward", "backward", "both"), *both, strict=True):
        if backend_ms:
            times.append((name, f"{eager_ms:.2f} ms", f"{backend_ms:.2f} ms", f"{eager_ms / backend_ms:.2f}x"))
    saved: Table = [("in one step", "calls", "served", "eager", "backend", "saved")]
    for row in found.savings:
        milliseconds = (f"{ms:.3f} ms" for ms in (row.eager_ms, row.backend_ms, row.saved_ms))
        saved.append((row.op, f"{row.calls:,}", f"{row.served:,}", *milliseconds))
    uses: Table = [("op", "served", "passed on", "kernel", "note")]
    uses += [
        (u.op, f"{u.served:,}", f"{u.passed:,}", u.kernel, u.remarks)
        for u in found.uses
        if u.served or u.passed or u.note
    ]
    return [table for table in (agreement, times, saved, uses) if table[1:]]


def aligned(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)


def as_text(found: ModelFindings) -> str:
    return "\n\n".join([*map(aligned, reversed(tables(found))), f"{heading(found)}: {found.setting}.\n{share(found)}"])


def as_json(found: ModelFindings) -> dict[str, Any]:
    def number(value: float) -> float | None:
        return value if math.isfinite(value) else None

    return {
        "backend": found.backend,
        "setting": found.setting,
        "passed": found.passed,
        "comparisons": {
            name: one._asdict() | {"error": number(one.error), "passed": one.passed}
            for name, one in found.comparisons.items()
        },
        "losses": {name: list(map(number, losses)) for name, losses in found.losses.items()},
        "times": {name: passes._asdict() for name, passes in found.times.items()},
        "served_calls": found.served_calls,
        "calls": found.calls,
        "ops": list(map(asdict, found.uses)),
        "savings": [row._asdict() | {"saved_ms": row.saved_ms} for row in found.savings],
    }


def as_page(found: ModelFindings) -> str:
    import plotly.graph_objects as go

    def marked_up(table: Table) -> str:
        rows = (
            "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
            for tag, row in zip(["th", *["td"] * len(table)], table, strict=False)
        )
        return '<div class="table"><table>' + "".join(f"<tr>{row}</tr>" for row in rows) + "</table></div>"

    curves = [
        go.Scatter(x0=1, y=losses, name=name, mode="lines", line=LINES[name]) for name, losses in found.losses.items()
    ]
    figure = go.Figure(curves).update_layout(
        template="plotly_white", xaxis_title="step", yaxis_title="training loss", hovermode="x", margin={"t": 20}
    )
    config = {"displaylogo": False, "showSendToCloud": False}
    chart = figure.to_html(config, include_plotlyjs=True, full_html=False, default_height="26rem", div_id="losses")
    title = html.escape(heading(found))
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{title}</title><style>{STYLE}</style>"
        f"<h1>{title}</h1><p>{html.escape(found.setting)}. {share(found)}</p>"
        f"{chart if curves else ''}{''.join(map(marked_up, tables(found)))}</html>"
    )
