"""Hashes that stay the same where only the irrelevant has changed. 0 always means unknown."""

import re

import msgspec
from xxhash import xxh3_64_intdigest

from ..cues import reads_as_busy, reads_as_error, reads_as_missing
from ..events import ToolResult
from .state import Says

_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode

_MESSAGE_CHARS = 500
"""A longer failure is a report, such as a test run's, and reports of different calls look much alike."""
_REPORT_ENDS = 2000
_VALUE = re.compile(r'[:\[,]\s*"?([^\s"\[\]{},]{1,100})"?\s*(?=[,}\]]|$)')
_KEY = re.compile(r'"\w+":')
_COMMAND = re.compile(r"[^\w\s:,{\[] |\w [^\w\s]| \w+ \w+ ")
"""Spaces as a query or a command has them, and a name has not."""
_FILE = re.compile(r"\bfile", re.IGNORECASE)
_PIECE = re.compile(r"\w+")
_BREAKS = bytes.maketrans(b"\"'`()[]{}<>,;=#\\", b" " * 16)
_ASCII_RUN = re.compile(r"[!-~]+")
_LABELS = (b"id", b"attempt", b"request", b"ref")
_DIGITS = b"0123456789"


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode("utf-8", "replace")) if text else 0


def short(text: str, seed: int = 0) -> int:
    """Wide enough to tell apart the few dozen values with which it is compared."""
    return xxh3_64_intdigest(text.encode("utf-8", "replace"), seed) >> 32 or 1 if text or seed else 0


def of_call(name: str, arguments: str | None) -> int:
    """The same whatever the order and spacing of JSON arguments."""
    if arguments is None:
        return 0
    try:
        return xxh3_64_intdigest(_encode_sorted(_decode(arguments)), digest(name)) >> 32 or 1
    except (ValueError, RecursionError, msgspec.DecodeError):
        return short(arguments.strip(), digest(name) or 1)


def of_result(result: ToolResult, name: str, call: int) -> tuple[int, int]:
    """The hash of a call together with its result, and that of its error if it failed."""
    text = result.result
    if result.failed and not text:
        return call, call
    # Many agents catch a tool's exception and hand the model its text as an ordinary result.
    if text and (result.failed or reads_as_error(text)):
        return _of_error(name, call, text, result.arguments)
    # A name alone proves nothing, so a call that is not seen whole is never a repeat.
    return short(text, call) if call and text is not None else 0, 0


def gist(result: ToolResult, *, failed: bool) -> Says:
    """What a result's wording tells."""
    text = result.result or ""
    missing = failed and reads_as_missing(text)
    if failed and result.arguments is None and (missing or " " not in text):
        return "one item"  # With content off, each failure may well be another item's.
    # A query or a command that names something missing is a mistake, where a look-up has had its answer.
    if missing and not _COMMAND.search(arguments := (result.arguments or "")[:_MESSAGE_CHARS]):
        values = set(_PIECE.findall(_KEY.sub(" ", arguments)))
        # One missing file after another is mostly guesswork, not a list.
        named = not (_FILE.search(text) or values.isdisjoint(_PIECE.findall(text)))
        return "one item" if named else "missing"
    return "busy" if reads_as_busy(text) else ""


def _of_error(name: str, call: int, text: str, arguments: str | None) -> tuple[int, int]:
    """Two hashes of a failure without its ids and times: with its call, and without the echoed arguments."""
    head, tail = text[:_REPORT_ENDS], text[_REPORT_ENDS:][-_REPORT_ENDS:]
    words = _words(head + tail)
    lasting = [
        word
        for word, before in zip(words, [b"", *words], strict=False)
        if word.isalpha() or _lasts(word, before)
    ]
    whole = xxh3_64_intdigest(b" ".join(lasting), call) >> 32 or 1
    if len(text) > _MESSAGE_CHARS and call:
        return whole, whole
    if arguments:
        echoed = set(_words(" ".join(_VALUE.findall("," + arguments[:_MESSAGE_CHARS]))))
        lasting = [word for word in lasting if word.rstrip(b":.") not in echoed]
    return whole if call else 0, xxh3_64_intdigest(b" ".join(lasting), short(name)) >> 32 or 1


def _words(text: str) -> list[bytes]:
    if not text.isascii():
        text = _ASCII_RUN.sub(r" \g<0> ", text)  # Some scripts put no space around an id.
    return text.encode("utf-8", "replace").replace(b'":', b":").translate(_BREAKS).split()


def _lasts(word: bytes, before: bytes) -> bool:
    # Status codes and counts of failed tests last: when they change, something has happened.
    digits = len(word) - len(word.translate(None, _DIGITS))
    if not digits:
        return True
    if (digits > 2 and len(word.rstrip(b":.")) > 4) or (digits > 1 and len(word) > 7):
        return False
    return not (before.rstrip(b":").lower().endswith(_LABELS) or word.startswith(b"req"))
