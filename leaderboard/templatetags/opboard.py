"""Tags and filters that every template has."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

from django import template
from django.urls import reverse
from django.utils.html import format_html, format_html_join, json_script
from django.utils.safestring import SafeString, mark_safe

from harness import languages
from harness.results import FAILING, TRACKS

register = template.Library()

NONE = "\N{EN DASH}"
TIMES = "\N{MULTIPLICATION SIGN}"
VERDICTS = {"needs_gpu": "needs a GPU", "harness_error": "our fault"}
# The colour of a verdict, a run's status or a worker's state.
TONES = {
    **dict.fromkeys(("verified", "done", "idle"), "good"),
    **dict.fromkeys((*FAILING, "failed"), "bad"),
    **dict.fromkeys(("running", "judging"), "busy"),
    **dict.fromkeys(("queued", "away", "harness_error"), "warn"),
}


@register.filter
def times(value: float | None) -> str:
    if not value:
        return NONE
    return f"{value:.2f}{TIMES}" if value >= 0.1 else f"{value:.2g}{TIMES}"


@register.filter
def percent(share: float | None) -> str:
    """Never 100% unless all, nor 0% unless none."""
    if not isinstance(share, int | float):
        return NONE
    if 0 < share < 0.0005:
        return "<0.1%"
    if 0.9995 <= share < 1 - 1e-9:
        return "99.9%"
    return f"{share:.1%}".replace("100.0", "100") if share else "0%"


@register.filter
def fixed(value: float | None, places: int = 2) -> str:
    return f"{value:,.{places}f}" if isinstance(value, int | float) else NONE


@register.filter
def day(moment: datetime | None) -> str:
    return f"{moment.day} {moment:%b %Y}" if moment else ""


@register.filter
def rounds(microseconds: Iterable[float]) -> str:
    return ", ".join(f"{value:.1f}" for value in microseconds)


@register.filter
def some(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


@register.filter
def pairs(mapping: dict[str, str]) -> str:
    return ", ".join(f"{name} {value}" for name, value in mapping.items())


@register.filter
def language(name: str) -> str:
    return languages.label(name)


@register.filter
def tone(word: str) -> str:
    return TONES.get(word, "quiet")


@register.filter
def state(word: str) -> SafeString:
    return format_html('<span class="state {}">{}</span>', tone(word), VERDICTS.get(word, word.replace("_", " ")))


@register.filter
def passes(kinds: dict[str, tuple[int, int]]) -> SafeString:
    chip = '<span class="chip{}">{} {}/{}</span>'
    chips = (
        format_html(chip, " bad" * (passed < total), kind, passed, total) for kind, (passed, total) in kinds.items()
    )
    return mark_safe(" ".join(chips))


@register.filter
def diff_kind(line: str) -> str:
    return {"+": "added", "-": "removed", "@": "hunk"}.get(line[:1], "")


@register.simple_tag
def verdict_link(row: Any) -> SafeString:
    """A cell of a run's verdicts. Its id keeps the keyboard's focus while the table is refreshed."""
    if row.speedup or row.held:
        detail = "held" if row.held else times(row.speedup)
    elif row.verdict == "wrong" and 0 < row.passed == row.total:
        detail = "when timed"
    else:
        detail = f"{row.passed}/{row.total}" if row.total else ""
    address = reverse("result", args=[row.run, row.op, row.track])
    link = '<a id="{}-{}" href="{}" title="{}">{} {}</a>'
    return format_html(link, row.op, row.track, address, row.reason, state(row.verdict), detail)


@register.simple_tag
def options(names: Iterable[str], chosen: str) -> SafeString:
    return format_html_join("", "<option{}>{}</option>", ((" selected" * (name == chosen), name) for name in names))


@register.simple_tag
def all_tracks() -> tuple[str, ...]:
    return TRACKS


@register.simple_tag(takes_context=True)
def here(context: Any, **changes: Any) -> str:
    """This page's address with other parameters. Any change but of a page number goes back to the first page."""
    paging = any(name.endswith("page") for name in changes)
    kept = {name: value for name, value in context.request.GET.items() if paging or not name.endswith("page")}
    return "?" + urlencode({name: value for name, value in (kept | changes).items() if value})


@register.inclusion_tag("parts/pages.html", takes_context=True)
def pages(context: Any, page: Any, name: str = "page") -> dict[str, Any]:
    return {
        "number": page.number,
        "previous": here(context, **{name: page.number - 1}) if page.number > 1 else None,
        "next": here(context, **{name: page.number + 1}) if page.has_next else None,
    }


@register.simple_tag(takes_context=True)
def downloads(context: Any, table: str) -> SafeString:
    link = '<a href="{}" download rel="nofollow" aria-label="Download {} as {}">{}</a>'
    links = (
        format_html(link, here(context, download=f"{table}.{kind.lower()}"), table, kind, kind)
        for kind in ("CSV", "JSON")
    )
    return format_html('<span class="downloads">{} {}</span>', *links)


@register.simple_tag(takes_context=True)
def sortable(context: Any, key: str, label: str, meaning: str) -> SafeString:
    query = context["query"]
    order = {"desc": "descending", "asc": "ascending"}[query.order] if query.sort == key else "none"
    address = here(context, sort=key, order="asc" if order == "descending" else "")
    return format_html(
        '<th class="n" aria-sort="{}"><a href="{}" title="{}">{}</a></th>', order, address, meaning, label
    )


@register.simple_tag
def bar(share: float) -> SafeString:
    """Drawn by attributes, since the CSP allows no inline styles."""
    return format_html(
        '<svg class="bar" aria-hidden="true"><rect width="100%" height="100%"/>'
        '<rect class="fill" width="{}%" height="100%"/></svg>',
        f"{100 * min(share, 1):.1f}",
    )


@register.simple_tag
def interval(row: Any, scale: float) -> SafeString:
    """A speedup as a bar, with its interval and a mark at eager's speed."""
    value, low, high, eager = (f"{100 * number / scale:.1f}%" for number in (row.speedup, row.low, row.high, 1))
    return format_html(
        '<svg class="interval{}" aria-hidden="true"><rect y="4" height="8" rx="2" width="{}"/>'
        '<line class="range" y1="8" y2="8" x1="{}" x2="{}"/><line class="eager" y1="0" y2="16" x1="{}" x2="{}"/></svg>',
        *(" ahead" if row.low > 1 else "", value, low, high, eager, eager),
    )


@register.simple_tag
def chart(figure: dict[str, Any], description: str) -> SafeString:
    frame = '<div class="chart" role="img" aria-label="{}">{}<noscript>This chart needs JavaScript.</noscript></div>'
    return format_html(frame, description, json_script(figure))


@register.simple_tag
@cache
def plotly_url() -> str:
    return reverse("plotly", args=[version("plotly")])
