"""Kinds of task, told apart by the hashes of their terms."""

from collections.abc import Iterator, Sequence
from typing import Any, Final, cast

from xxhash import xxh32_intdigest

from ..text.words import content_words, stems

TASK_TERMS: Final = 16
_END_CHARS = 500
"""A request stands before or after the material that comes with it."""


class Task(Sequence[int]):
    """The lowest hashes of a text's terms. Two long texts thus keep the same sample of what they share.

    They are worked out when first read, which for most turns is in the background, as the session is stored.
    """

    __slots__ = ("_terms",)

    def __init__(self, text: str) -> None:
        ends = (text[:_END_CHARS], text[-_END_CHARS:]) if len(text) > 2 * _END_CHARS else (text,)
        # `join` raises for what is no string, which would otherwise be stored as if it were the hashes.
        self._terms: str | list[int] = " ".join(ends)

    def __getitem__(self, place: Any) -> Any:
        return cast(Any, self.stored())[place]

    def __iter__(self) -> Iterator[int]:
        return iter(self.stored())

    def __len__(self) -> int:
        return len(self.stored())

    def stored(self) -> list[int]:
        """The hashes as a plain list."""
        if isinstance(terms := self._terms, str):
            hashes = sorted(map(xxh32_intdigest, map(str.encode, set(stems(set(content_words(terms)))))))
            terms = self._terms = [hashed >> 8 for hashed in hashes[:TASK_TERMS]]
        return terms


def similar(one: Sequence[int], other: Sequence[int]) -> bool:
    """Whether two tasks share at least two terms, and two fifths of the shorter one's."""
    shared = len(set(one).intersection(other))
    return shared > 0 and shared >= max(min(2, max(len(one), len(other))), 0.4 * min(len(one), len(other)))
