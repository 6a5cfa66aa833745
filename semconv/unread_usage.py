"""Noticing model usage in attributes that no dialect reads, so that it is never a silent zero."""

import logging
import re
from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Final

from ..regulator.events import Observation
from ..regulator.runtime import log_once
from .raw import Attributes
from .values import number

_SIDES: Final = "(?:prompt|input|completion|output|total|in|out)"
_USAGE: Final = re.compile(
    rf"\b(?:{_SIDES} tokens?(?: count| used)?|tokens?(?: count| usage| used)? {_SIDES}"
    rf"|tokens? usage|tokens used|usage details|(?:llm|model|ai) usage(?: {_SIDES})?)$"
)
_LIMIT: Final = re.compile(r"\b(?:max|min|limit|ratelimit|budget|remaining|estimated?|per)\b")
_WORD_BREAK: Final = re.compile(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])")
_HOLDS_COUNT: Final = re.compile(r"""["']: ?[1-9]""")
_MAX_KEY_CHARS: Final = 128
_MAX_SHOWN_KEYS: Final = 8
_MAX_PLAIN_KEYS: Final = 20_000


def looks_like_usage(key: str) -> bool:
    """Whether an attribute's name, such as `acme.promptTokens` or `tokens.in`, says that it counts tokens."""
    return len(key) <= _MAX_KEY_CHARS and _looks_like_usage(key)


@lru_cache(maxsize=4096)
def _looks_like_usage(key: str) -> bool:
    words = _WORD_BREAK.sub(" ", key).lower()
    return _USAGE.search(words) is not None and _LIMIT.search(words) is None


def note_unread(observation: Observation, attributes: Attributes, keys: Sequence[str]) -> None:
    """Log, and add to `observation`, the keys whose value is a count above zero or an object with one."""
    unread = [
        key for key in keys if (number(attributes[key]) or 0) > 0 or _HOLDS_COUNT.search(str(attributes[key]))
    ]
    if unread:
        observation.unread = unread = unread[:_MAX_SHOWN_KEYS]
        message = (
            "Scope %r reports model usage in %r, which is not counted. Map it under emitters in the config."
        )
        log_once(f"unread {observation.scope}", logging.WARNING, message, observation.scope, unread)


class KeyFilter:
    """Tells the spans that need no reading by their keys alone."""

    def __init__(self, markers: frozenset[str]) -> None:
        self._markers = markers
        self.known_plain: set[str] = set()
        """Keys that `is_plain` has passed. A caller in a hurry tries `known_plain.issuperset` first."""

    def is_plain(self, keys: Collection[str]) -> bool:
        """Whether none of the keys is a marker or looks like usage."""
        if not self._markers.isdisjoint(keys):
            return False
        new = set(keys) - self.known_plain
        if any(map(looks_like_usage, new)):
            return False
        if len(self.known_plain) > _MAX_PLAIN_KEYS:
            self.known_plain.clear()
        self.known_plain.update([key for key in new if len(key) <= _MAX_KEY_CHARS][:_MAX_PLAIN_KEYS])
        return True
