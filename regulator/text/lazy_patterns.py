"""Ways to compile patterns. Those that many programs never need wait for first use, to keep starts quick."""

import re
from functools import cache
from typing import TYPE_CHECKING

from ..runtime import late_import

if TYPE_CHECKING:
    import regex


def any_phrase(*phrases: str) -> re.Pattern[str]:
    r"""A pattern for any of the phrases, each of which opens with a plain character or with `\b` and one.

    `re` skips quickly to the possible first characters, unless a `\b` hides them. So that is tested second.
    """
    return re.compile(
        "|".join(rf"{each[2]}(?<!\w.){each[3:]}" if each.startswith(r"\b") else each for each in phrases)
    )


@cache
def compiled(pattern: str) -> re.Pattern[str]:
    """A pattern of the standard library. Its flags are written at its start."""
    return re.compile(pattern)


@cache
def unicode_pattern(pattern: str) -> "regex.Pattern[str]":
    """A pattern that names Unicode scripts or properties, which the standard library cannot."""
    with late_import:
        import regex

    return regex.compile(pattern)
