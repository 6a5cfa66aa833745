"""What `where` means, in a budget, a spend report and a search for sessions."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from .ids import bounded
from .owner_keys import MODEL, UNATTRIBUTED

Canonical = Callable[[str], str]
"""Gives the one name under which budgets know a model."""
Matcher = Callable[[str], object]

_NO_VALUE = frozenset(("", UNATTRIBUTED))


def matcher(name: str, patterns: Sequence[str], canonical: Canonical) -> Matcher:
    """Tests a call's value for `name` against patterns in which `*` is the only wildcard.

    A long id also matches the form in which it is stored, and a model also matches by its canonical name.
    """
    forms = dict.fromkeys([*patterns, *map(bounded, patterns)])
    matches = re.compile("|".join(re.escape(form).replace(r"\*", ".*") for form in forms), re.S).fullmatch

    def matches_model(model: str) -> object:
        return matches(model) or matches(canonical(model))

    return lru_cache(256)(matches_model) if name == MODEL else matches


def query_matcher(name: str, patterns: Sequence[str], canonical: Canonical) -> Matcher:
    """As `matcher`, for calls on record. One with no value is found as empty, or by its key in budgets."""
    matches, finds_none = matcher(name, patterns, canonical), not _NO_VALUE.isdisjoint(patterns)
    return lambda value: matches(value) if value else finds_none


def is_literal(name: str, pattern: str) -> bool:
    """Whether a pattern matches no value but itself."""
    return name != MODEL and "*" not in pattern and pattern not in _NO_VALUE and bounded(pattern) == pattern
