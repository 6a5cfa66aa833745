"""The text that detectors need for a while. It stays in this process: the store holds only hashes."""

from collections import OrderedDict
from collections.abc import Sequence
from threading import Lock

from msgspec import Struct

from ..decisions import Evidence
from ..events import Token

_CAPACITY = 8_000_000
"""In characters, with an allowance for each object."""
_OVERHEAD = 200
_GROUNDING_PIECES = 64
_GROUNDING_CHARS = 4000
_TOKENS = 32_768


class Note(Struct):
    text: str = ""
    history: Sequence[str] = ()
    instructions: str = ""
    answer: str = ""
    grounding: dict[str, None] = {}
    tokens: list[Token] = []
    content: dict[str, Evidence] = {}
    size: int = 0
    user: str = ""


class TextCache:
    """The oldest notes give way. Every write can be repeated, since a transaction may run again."""

    def __init__(self) -> None:
        self._notes: OrderedDict[int, Note] = OrderedDict()
        self._size = 0
        self._lock = Lock()

    def __contains__(self, key: int) -> bool:
        return key in self._notes

    def read(self, key: int) -> Note:
        return self._notes.get(key) or Note()

    def prompt(self, key: int, text: str, history: Sequence[str] = (), instructions: str = "") -> None:
        note = self._grow(key, len(text) + len(instructions) + sum(map(len, history)))
        note.text, note.history, note.instructions = text, history, instructions

    def answer(self, key: int, text: str) -> None:
        self._grow(key, len(text)).answer = text

    def ground(self, key: int, text: str) -> None:
        """Keep a tool's arguments or result, as what an answer may fairly speak of."""
        text = text[:_GROUNDING_CHARS]
        if (note := self._notes.get(key)) is None or text in note.grounding:
            return
        size = len(text) + _OVERHEAD
        with self._lock:
            if len(note.grounding) >= _GROUNDING_PIECES:
                del note.grounding[oldest := next(iter(note.grounding))]
                size -= len(oldest) + _OVERHEAD
            note.grounding[text] = None
            if self._notes.get(key) is note:
                self._account(key, note, size)

    def tokens(self, key: int, place: int, tokens: Sequence[Token]) -> None:
        if place < _TOKENS:
            replaced = max(0, len(self.read(key).tokens) - place)
            self._grow(key, (len(tokens) - replaced - 1) * _OVERHEAD).tokens[place:] = tokens

    def content(self, key: int, kind: str, content: Evidence) -> None:
        self._grow(key, len(str(content))).content[kind] = content

    def claim(self, user: str, *keys: int) -> None:
        """Mark notes as this user's, to be erased with their memory."""
        for key in keys:
            if user and (note := self._notes.get(key)):
                note.user = user

    def forget(self, user: str) -> None:
        """Erase a user's text."""
        with self._lock:
            for key in [key for key, note in self._notes.items() if note.user == user]:
                self._size -= self._notes.pop(key).size

    def _grow(self, key: int, size: int) -> Note:
        size += _OVERHEAD
        with self._lock:
            if (note := self._notes.get(key)) is None:
                note = self._notes[key] = Note()
                size += 2 * _OVERHEAD
            self._account(key, note, size)
        return note

    def _account(self, key: int, note: Note, size: int) -> None:
        self._notes.move_to_end(key)
        note.size += size
        self._size += size
        while self._size > _CAPACITY:
            self._size -= self._notes.popitem(last=False)[1].size
