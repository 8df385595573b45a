"""Users' text, made fit for a database column or a URL."""

import re

CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
CONTROL_BUT_LAYOUT = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")  # a terminal would obey these


def line(text: str, limit: int) -> str:
    """One line of at most `limit` characters. PostgreSQL refuses NUL, and direction marks can disguise a name."""
    clean = " ".join(CONTROL.sub(" ", text).split())
    return clean if len(clean) <= limit else clean[: limit - 1] + "…"


def slug(text: str) -> str:
    """Like Django's slugify, but `v1.0` and `v10`, or `c++` and `c`, stay apart."""
    return re.sub(r"[^\w.+]+", "-", text.lower())[:100].strip("-.") or "unnamed"
