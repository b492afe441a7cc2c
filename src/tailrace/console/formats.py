"""Numbers and times as people read them."""

import re
from datetime import UTC, datetime

import msgspec

from tailrace.jsontext import dumps, plain

NOTHING = "–"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOTHING
    if seconds < 0.9995:
        return f"{max(seconds, 0) * 1000:.0f} ms"
    if seconds < 59.5:
        return f"{seconds:.3g} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if rest else f"{minutes} min"


def count(number: float) -> str:
    for size, suffix in (1e9, "B"), (1e6, "M"), (1e3, "k"):
        if number >= max(size * 0.9995, 10_000):
            return f"{number / size:.3g}{suffix}"
    return f"{number:,.0f}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return "Unknown"
    if 0 < dollars < 0.0001:
        return "<$0.0001"
    return f"${dollars:.4f}" if 0 < dollars < 0.1 else f"${dollars:,.2f}"


def moment(at: float, pattern: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return datetime.fromtimestamp(at, UTC).strftime(pattern)


def indented(value: object) -> str:
    return msgspec.json.format(dumps(plain(value)), indent=2).decode()


def shortened(text: str, length: int) -> str:
    if len(text) <= length:
        return text
    return f"{text[:length]}\n[{len(text) - length:,} more characters]"


def flowed(docstring: str) -> str:
    """A docstring without the line breaks that only kept it narrow."""
    return re.sub(r"(?<=[^\n|])\n(?=[\w`\"(])", " ", docstring)
