"""Words and content terms."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import filterfalse, groupby
from string import ascii_lowercase
from typing import Final

from .function_words import FUNCTION_CHARACTERS, FUNCTION_WORDS
from .lazy_patterns import unicode_pattern

UNSPACED: Final = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
"""The scripts that put no space between words, as the inside of a `regex` character class."""

# Cutting a word here stands in for a stemmer in every language that inflects at the end.
_STEM = 5
_BREAKS = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_IGNORED = frozenset(word.casefold() for word in FUNCTION_WORDS)
_FIRST_UNSPACED = "\u0e00"
# Dashes, curly quotes and bullets are often all that keeps a text from the quick path for ASCII.
_TYPOGRAPHY = re.compile("[¡«»¿\u2010-\u2016\u2018-\u2023]")
_BEYOND_LATIN_AND_CYRILLIC = re.compile("[^\0-\x7fÀ-ÖØ-öø-ıĴ-ľŁ-ňŊ-žЀ-џ]")
# No language piles up so many, and normalising them takes quadratic time.
_PILED_MARKS = r"[\p{M}\uff9e\uff9f]{30,}"
_MAY_BE_PILED = re.compile("[^\0-\u02ff][^\0-\u02ff]{29}")
_PIECE = rf"""(?V1x)
      ( [\p{{Han}}--[{FUNCTION_CHARACTERS}]]+ | \p{{Hangul}}+ )
    | ( [\p{{Katakana}}ー]+ | [[\p{{Thai}}\p{{Lao}}\p{{Khmer}}\p{{Myanmar}}\p{{Tibetan}}]--\p{{P}}]+ )
    | ( [[\p{{L}}\p{{M}}\p{{N}}]--[{UNSPACED}\p{{Hangul}}]]+ )
    """


def excerpt(text: str, limit: int) -> str:
    """At most `limit` characters, from both ends, since a request stands before or after its material."""
    half = (limit - 1) // 2
    return text if len(text) <= limit else f"{text[:half]}\n{text[len(text) - half :]}"


def fold(text: str) -> str:
    """The form in which texts are compared: no case, and one spelling of each character."""
    if text.isascii():
        return text.lower()
    if _BEYOND_LATIN_AND_CYRILLIC.search(text):
        text = unicode_pattern(_PILED_MARKS).sub("", text) if _MAY_BE_PILED.search(text) else text
        text = unicodedata.normalize("NFKC", text)
    return unicodedata.normalize("NFKC", text.casefold())


def unpunctuated(text: str) -> str:
    """The folded text, with a space for each common punctuation mark."""
    if not text.isascii():
        text = _TYPOGRAPHY.sub(" ", text)
    return fold(text).encode(errors="replace").translate(_BREAKS).decode()


def terms(text: str) -> list[str]:
    """The stems of the content words, in order. In scripts without spaces, runs of characters."""
    return stems(content_words(text))


def stems(words: Iterable[str]) -> list[str]:
    """Each word's first letters."""
    # Numbers and ids differ at their ends.
    return [word.removesuffix("s")[:_STEM] if word.isalpha() else word for word in words]


def content_words(text: str) -> list[str]:
    """The folded words that may say something of the text's subject, in order."""
    text = unpunctuated(text)
    if text.isascii():
        return list(filterfalse(_NO_CONTENT.__contains__, text.split()))
    if not _BEYOND_LATIN_AND_CYRILLIC.search(text):
        return list(filter(_has_content, text.split()))
    found: list[str] = []
    for is_ascii, words in groupby(text.split(), str.isascii):
        if is_ascii:
            found += filterfalse(_NO_CONTENT.__contains__, words)
        else:
            found += _in_any_script(words)
    return found


def _in_any_script(words: Iterable[str]) -> list[str]:
    found: list[str] = []
    for word in words:
        if word.isalpha() and max(word) < _FIRST_UNSPACED:
            if _has_content(word):
                found.append(word)
            continue
        for syllables, letters, spaced in unicode_pattern(_PIECE).findall(word):
            if not spaced:
                run, size = (syllables, 2) if syllables else (letters, 4)
                found += [run[at : at + size] for at in range(max(1, len(run) - size + 1))]
            elif _has_content(spaced):
                found.append(spaced)
    return found


def _has_content(word: str) -> bool:
    return word not in _IGNORED if len(word) > 2 else not word.isalpha()


_SHORT = (first + second for first in ascii_lowercase for second in ("", *ascii_lowercase))
_NO_CONTENT = frozenset(filterfalse(_has_content, (*_IGNORED, *_SHORT)))
"""Every ASCII word for which `_has_content` is false."""
