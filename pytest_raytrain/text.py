"""Turns figures and names into text, for messages and for file names."""

import hashlib
import json
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value:.3g}"


def told_apart(*values: float) -> list[str]:
    """Formats values as `number` does, with more digits where two would look the same."""
    texts = list(map(number, values))
    for digits in range(4, 16):
        if len(set(texts)) >= len(set(values)):
            break
        texts = [f"{value:,.{digits}g}" for value in values]
    return texts


def amount(value: float, unit: str) -> str:
    return f"{number(value)} {unit}".rstrip()


def duration_scale(seconds: float) -> tuple[float, str]:
    """Returns the factor and the unit in which this duration reads best."""
    scales = [(1.0, "s"), (1e3, "ms"), (1e6, "µs"), (1e9, "ns")]
    return next((scale for scale in scales if seconds * scale[0] >= 1), scales[-1])


def duration(seconds: float) -> str:
    factor, unit = duration_scale(seconds)
    return f"{number(seconds * factor)} {unit}"


def minutes_and_seconds(seconds: float) -> str:
    return "{}:{:02}".format(*divmod(round(seconds), 60))


def per_row(unit: str) -> str:
    return "a row" if unit == "rows" else f"for each of the {unit}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def percent(fraction: float) -> str:
    return f"{fraction:+.0%}".replace("-0%", "+0%") if abs(fraction) < 100 else ">100×"


def span(interval: Sequence[float]) -> str:
    """An interval that leaves out zero must not be rounded so that it seems to reach it."""
    low, high = interval
    form = percent if low <= 0 <= high else _percent_beside_zero
    return f"{form(low)} to {form(high)}"


def _percent_beside_zero(fraction: float) -> str:
    if (text := percent(fraction)) != "+0%":
        return text
    return f"{math.copysign(max(abs(fraction), 0.001), fraction):+.1%}"


def printable(text: str) -> str:
    """Escapes what is not valid Unicode, which a file's name may hold and a report may not."""
    return text.encode(errors="backslashreplace").decode()


def short_commit(commit: str) -> str:
    """Shortens a whole id. Format 1 holds ids that git has abbreviated, and those stay whole."""
    return commit[:7] if len(commit) >= 40 else commit


def digest(value: object, length: int = 10) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def slug(text: str, length: int) -> str:
    """Returns a name that is readable and safe on any file system, but not unique."""
    return re.sub(r"[^a-z0-9_]+", "-", text.lower())[:length].strip("-")


def plain_text(text: str, keep: str = "") -> str:
    """Escapes control characters and those that reverse text, apart from those in `keep`."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char)[0] == "C" and char not in keep else char
        for char in text
    )


def shortened(text: str, most: int) -> str:
    """Returns it as plain text, without its middle if it is longer than `most`."""
    text = plain_text(text)
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Returns a JSON value with `change` applied to each of its strings, including the keys."""
    if isinstance(value, dict):
        return {change(name): map_strings(item, change) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
