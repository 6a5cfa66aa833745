"""Words and content terms."""

import re
import unicodedata
from typing import Final

import regex

STEM: Final = 5
"""Cutting a word here stands in for a stemmer in every language that inflects at the end."""

UNSPACED: Final = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no space between words, as the inside of a `regex` character class."""

_ASCII_WORD = re.compile(r"[a-z0-9]+")
_WORD = regex.compile(
    rf"(?V1)([[{UNSPACED}\p{{Hangul}}]--[\p{{Hiragana}}\p{{P}}]]+)|([[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}]]+)"
)
_FUNCTION_WORDS = frozenset(
    """about after again all also and any are because been before being both but can could did does doing
    each for from had has have her here him his how into its just may might more most must not now off once
    only other our out over please same shall she should some such than that the their them then there
    these they this those too under until very was were what when where which while who whom why will with
    would you your""".split()  # noqa: SIM905
)


def fold(text: str) -> str:
    """The form in which texts are compared: no case, and one spelling of each character."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())


def terms(text: str) -> list[str]:
    """The stems of the content words, in order. Where words are not spaced, pairs of characters."""
    text = fold(text)
    if text.isascii():
        return [_stem(word) for word in _ASCII_WORD.findall(text) if _has_content(word)]
    found: list[str] = []
    for run, word in _WORD.findall(text):
        if run:
            found += [run[at : at + 2] for at in range(max(1, len(run) - 1))]
        elif _has_content(word):
            found.append(_stem(word))
    return found


def _has_content(word: str) -> bool:
    return word not in _FUNCTION_WORDS if len(word) > 2 else any(map(str.isdigit, word))


def _stem(word: str) -> str:
    # Numbers and ids differ at their ends.
    return word.removesuffix("s")[:STEM] if word.isalpha() else word
