"""Hashes that stay the same where only the irrelevant has changed. 0 always means unknown."""

import re

import msgspec
from xxhash import xxh3_64_intdigest

_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode

_ERROR_ENDS = 400
_ERROR = re.compile(
    r"""\s*(?:(?:\w*error|\w*exception): |traceback \(|\{\s*["']error["']: ?["'{]\s*["']?\w)""", re.I
)
_WORD = re.compile(r"'[^\s']+'|[\w:.+/-]+|[^\x00-\x7f]+", re.ASCII)
_NAME = re.compile(r"[\w.+/-]+")
_NO_DIGITS = str.maketrans("", "", "0123456789")


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="replace")) if text else 0


def short(text: str, seed: int = 0) -> int:
    """Wide enough to tell apart the few dozen values with which it is compared."""
    return xxh3_64_intdigest(text.encode(errors="replace"), seed) >> 32 or 1


def of_call(name: str, arguments: str | None) -> int:
    """The same whatever the order and spacing of JSON arguments."""
    if arguments is None:
        return 0
    try:
        return xxh3_64_intdigest(_encode_sorted(_decode(arguments)), short(name)) >> 32 or 1
    except (ValueError, RecursionError, msgspec.DecodeError):
        return short(arguments.strip(), short(name))


def reads_as_error(result: str) -> bool:
    """Many agents catch a tool's exception and hand the model its text as an ordinary result."""
    return _ERROR.match(result, 0, 80) is not None


def of_error(name: str, text: str, arguments: str | None) -> tuple[str, int]:
    """An error's text without ids and times, and its kind: the hash of that without the echoed arguments."""
    if len(text) > 2 * _ERROR_ENDS:
        text = " ".join((*text[:_ERROR_ENDS].split()[:-1], *text[-_ERROR_ENDS:].split()[1:])) or text
    words: list[str] = _WORD.findall(text)
    lasting = [
        word
        for word, before in zip(words, ("", *words), strict=False)
        if word.isalpha() or _lasts(word, before)
    ]
    echoed: set[str] = set(_NAME.findall(arguments, 0, 2 * _ERROR_ENDS)) if arguments else set()
    kind = [word for word in lasting if word[0] != "'" and word.rstrip(":.") not in echoed]
    return " ".join(lasting), short(" ".join(kind), short(name))


def _lasts(word: str, before: str) -> bool:
    # Status codes and counts of failed tests last: when they change, something has happened.
    digits = len(word) - len(word.translate(_NO_DIGITS))
    if not digits:
        return True
    labelled = before.rstrip(":'").lower().endswith(("id", "attempt", "request")) or word.startswith("req")
    return not (labelled or (digits > 2 and len(word) > 4) or (digits > 1 and len(word) > 7))
