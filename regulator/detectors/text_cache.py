"""The text that detectors need for a while. It stays in this process: the store holds only hashes."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

from msgspec import Struct

from ..decisions import Evidence
from ..events import Token
from ..runtime import watch_forks

_CAPACITY = 8_000_000
"""In characters, with an allowance for each object."""
_OVERHEAD = 200
_MAX_GROUNDING_PIECES = 64
_GROUNDING_CHARS = 4000
_GROUNDING_ROOM = 2000
_PIECE_OVERHEAD = 60
_MAX_TOKENS = 32_768


class CachedText(Struct, gc=False):
    """The text of one turn, one correction or one unfinished answer."""

    text: str = ""
    history: Sequence[str] = ()
    instructions: str = ""
    answer: str = ""
    summary: str = ""
    """A piece of what may be a summary of the conversation, by which to know it in a later prompt."""
    grounding: list[str] = []
    room: int = 0
    """How much more grounding its size allows for."""
    tokens: list[Token] = []
    content: dict[str, Evidence] = {}
    """By kind of decision, the evidence that quotes text and so is not stored."""
    size: int = 0
    user: str = ""

    def latest_grounding(self) -> list[str]:
        """The latest pieces that differ."""
        return list(dict.fromkeys(self.grounding))[-_MAX_GROUNDING_PIECES:]


class TextCache:
    """The oldest entries give way. Every write can be repeated, since a transaction may run again."""

    def __init__(self) -> None:
        self.entries: OrderedDict[int, CachedText] = OrderedDict()
        self._size = 0
        self._lock = Lock()
        watch_forks(self)

    def after_fork(self) -> None:
        """Another thread may have held the lock when the process forked."""
        self._lock = Lock()

    def read(self, key: int) -> CachedText:
        """The entry, or a blank one."""
        return self.entries.get(key) or CachedText()

    def keep_prompt(self, key: int, text: str, history: Sequence[str] = (), instructions: str = "") -> None:
        """Keep a user's message with what came before it."""
        entry = self._grow(key, len(text) + len(instructions) + sum(map(len, history)))
        entry.text, entry.history, entry.instructions = text, history, instructions

    def keep_answer(self, key: int, text: str) -> None:
        """Keep an answer, as history for a next turn that brings none."""
        self._grow(key, len(text)).answer = text

    def keep_summary(self, key: int, piece: str) -> None:
        """Keep a piece of a summary."""
        self._grow(key, len(piece)).summary = piece

    def keep_grounding(self, key: int, text: str) -> None:
        """Keep a tool's arguments or result, as what an answer may fairly speak of."""
        if (entry := self.entries.get(key)) is None:
            return
        entry.grounding.append(piece := text[:_GROUNDING_CHARS])
        entry.room -= len(piece) + _PIECE_OVERHEAD
        if entry.room >= 0:
            return
        # Room is taken for several pieces at once, so most need no lock.
        if len(entry.grounding) > 2 * _MAX_GROUNDING_PIECES:
            before, entry.grounding = _size(entry.grounding), entry.latest_grounding()
            entry.room += before - _size(entry.grounding)
        self._grow(key, _GROUNDING_ROOM - entry.room)
        entry.room = _GROUNDING_ROOM

    def keep_tokens(self, key: int, place: int, tokens: Sequence[Token]) -> None:
        """Keep the tokens of an unfinished answer, from the `place`th on."""
        if place < _MAX_TOKENS:
            replaced = max(0, len(self.read(key).tokens) - place)
            self._grow(key, (len(tokens) - replaced) * _OVERHEAD).tokens[place:] = tokens

    def keep_content(self, key: int, kind: str, content: Evidence) -> None:
        """Keep the part of a decision that quotes text."""
        self._grow(key, len(str(content)) + _OVERHEAD).content[kind] = content

    def claim(self, user: str, *keys: int) -> None:
        """Mark entries as this user's, to be erased with their memory."""
        for key in keys:
            if user and (entry := self.entries.get(key)):
                entry.user = user

    def forget(self, user: str) -> None:
        """Erase a user's text."""
        with self._lock:
            for key in [key for key, entry in self.entries.items() if entry.user == user]:
                self._size -= self.entries.pop(key).size

    def _grow(self, key: int, size: int) -> CachedText:
        with self._lock:
            if (entry := self.entries.get(key)) is None:
                entry = self.entries[key] = CachedText()
                size += 3 * _OVERHEAD
            self.entries.move_to_end(key)
            entry.size += size
            self._size += size
            while self._size > _CAPACITY:
                self._size -= self.entries.popitem(last=False)[1].size
        return entry


def _size(grounding: list[str]) -> int:
    return sum(map(len, grounding)) + len(grounding) * _PIECE_OVERHEAD
