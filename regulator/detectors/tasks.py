"""Kinds of task, told apart by the hashes of their terms."""

from collections.abc import Sequence
from typing import Final

from xxhash import xxh32_intdigest

from ..text.words import content_words, stems

TASK_TERMS: Final = 16
_END_CHARS = 500
"""A request stands before or after the material that comes with it."""


def task_of(text: str) -> list[int]:
    """The lowest hashes of a text's terms. Two long texts thus keep the same sample of what they share."""
    if len(text) > 2 * _END_CHARS:
        text = f"{text[:_END_CHARS]} {text[-_END_CHARS:]}"
    hashes = sorted(map(xxh32_intdigest, map(str.encode, set(stems(set(content_words(text)))))))
    return [hashed >> 8 for hashed in hashes[:TASK_TERMS]]


def similar(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two tasks share at least two terms, and two fifths of the shorter one's."""
    shared = len(set(one).intersection(other))
    return shared > 0 and shared >= max(min(2, max(len(one), len(other))), 0.4 * min(len(one), len(other)))
