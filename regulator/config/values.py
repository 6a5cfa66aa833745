"""The kinds of value that sections share.

A field is declared as `Annotated[type, step, ...]`. A step is a function that returns the value or raises
`ValueError`. It runs once the value has its type, unless it is wrapped in `Before`.
"""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


class Before(NamedTuple):
    """A step that takes the value as it was written."""

    step: Callable[[object], object]


def within(low: float, high: float = math.inf) -> Callable[[Any], object]:
    """A step that requires a number from `low` to `high`."""

    def check(number: float | Decimal) -> object:
        if number < low:
            raise ValueError(f"input should be greater than or equal to {low}")
        if number > high:
            raise ValueError(f"input should be less than or equal to {high}")
        return number

    return check


def positive(number: float) -> float:
    """A step that requires a number above 0."""
    if number <= 0:
        raise ValueError("input should be greater than 0")
    return number


def not_empty(longest: float = math.inf) -> Callable[[str], str]:
    """A step that requires a text of one character or more, and at most `longest`."""

    def check(text: str) -> str:
        if not text:
            raise ValueError("string should have at least 1 character")
        if len(text) > longest:
            raise ValueError(f"string should have at most {longest} characters")
        return text

    return check


def to_seconds(value: object) -> object:
    """A duration such as `10m` as seconds. What is not text is returned as it is."""
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", value):
        return float(found[1]) * _UNITS[found[2]]
    raise ValueError(f'"{value}" is not a duration; write seconds, or a form such as 90s, 10m, 6h or 30d')


def listed(value: object) -> object:
    """Lets one value stand for a list of one."""
    return [value] if isinstance(value, str | int | float) else value


def is_url(url: str, schemes: tuple[str, ...] = ("http", "https")) -> bool:
    """Whether a URL has one of these schemes, a host, and no port that cannot be used."""
    try:
        parts = urlsplit(url)
        return parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


Seconds = Annotated[float, Before(to_seconds), positive, within(0, 3650 * 86400)]
Share = Annotated[float, within(0, 1)]
