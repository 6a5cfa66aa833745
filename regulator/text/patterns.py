"""Patterns that are compiled at first use. Many programs never need them, and they would slow each start."""

import re
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import regex


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A pattern of the standard library. Its flags are written at its start."""
    return re.compile(pattern)


@cache
def unicode_pattern(pattern: str) -> "regex.Pattern[str]":
    """A pattern that names Unicode scripts or properties, which the standard library cannot."""
    import regex

    return regex.compile(pattern)
