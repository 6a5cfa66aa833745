"""Decoding only the new end of a prompt. An agent resends its whole history with each call."""

from collections import OrderedDict
from operator import attrgetter
from typing import Any, Final

from ...regulator.runtime import watch_forgetting
from ..values import is_list, is_map, parse
from .conversation import Prompt
from .message import roles_of
from .standard import decode_standard

_WORTH_KEEPING: Final = 2048
"""Fewer new characters than this are quicker to decode again than to remember."""
_PER_TRACE: Final = 8
_KEPT_CHARS: Final = 4_000_000
_ENTRY_CHARS: Final = 4000
"""What an entry is taken to need besides its text, so that short prompts cannot pile up."""
_PROBE_CHARS: Final = 256
_EMPTY: Final = Prompt()
_get_role: Final = attrgetter("role")


class PromptCache:
    """Remembers each trace's recent prompts. Threads share it unlocked: a race costs only an entry."""

    def __init__(self) -> None:
        self._recent: OrderedDict[str, list[tuple[str, Prompt]]] = OrderedDict()
        """A trace's newest first. Each text lacks the closing bracket, as at the start of a longer list."""
        self._chars = 0
        watch_forgetting(self)

    def forget(self, user: str) -> None:
        """Drop every prompt, since it is not known whose each is."""
        self._recent, self._chars = OrderedDict(), 0

    def read(self, value: Any, trace_id: str) -> Prompt | None:
        """None if `value` is neither a list of messages nor one as JSON."""
        if type(value) is not str:
            return value if type(value) is Prompt else _extend(_EMPTY, value)
        entries = self._recent.get(trace_id) or []
        start, known, at = "", _EMPTY, 0
        for text, prompt in entries:
            if value.startswith(text) and value.startswith(",", len(text)):
                start, known, at = text, prompt, len(text)
                break
        if len(value) - at > _WORTH_KEEPING and at and (slid := _slide(value, start, known, *entries[0])):
            start, (known, at) = entries[0][0], slid
        rest = "[" + value[at + 1 :] if at else value
        try:
            items = decode_standard(rest)
            prompt = known.extended(items, list(map(_get_role, items)))
        except (ValueError, RecursionError):
            if (prompt := _extend(known, parse(rest))) is None:
                return None
        # Agents that drop old tool exchanges still keep everything up to the user's latest message.
        ends_in_ask = prompt.asked_at == len(prompt.items) - 1
        if (ends_in_ask or len(rest) > _WORTH_KEEPING) and value[0] + value[-1] == "[]":
            self._remember(trace_id, value, prompt, start)
        return prompt

    def _remember(self, trace_id: str, value: str, prompt: Prompt, start: str) -> None:
        if not prompt.items or len(value) > _KEPT_CHARS:
            return
        earlier = self._recent.pop(trace_id, [])
        kept = [(value[:-1], prompt)]
        self._chars += len(value) - 1 + _ENTRY_CHARS
        for text, older in earlier:
            still_the_ask = older.turns == prompt.turns and older.asked_at == len(older.items) - 1
            if (text is not start or still_the_ask) and len(kept) < _PER_TRACE:
                kept.append((text, older))
            else:
                self._chars -= len(text) + _ENTRY_CHARS
        try:
            while self._chars > _KEPT_CHARS:
                self._chars -= _size(self._recent.popitem(last=False)[1])
        except KeyError:
            kept = kept[:1]
            self._chars = _size(kept)
        self._recent[trace_id] = kept


def _slide(value: str, start: str, known: Prompt, text: str, latest: Prompt) -> tuple[Prompt, int] | None:
    """`known` with what is left of the latest prompt, and where that ends in `value`.

    An agent with a sliding window keeps the start of its prompt, and drops the oldest messages after it.
    """
    at = len(start)
    cut = text.find(value[at : at + _PROBE_CHARS], at)
    end = at + len(text) - cut
    if cut < 0 or not (
        value.startswith(",", end) and text.startswith(start) and value.startswith(text[cut:], at)
    ):
        return None
    if not is_list(dropped := parse(f"[{text[at + 1 : cut]}]")):
        return None
    kept = len(known.items) + len(dropped)
    return known.extended(latest.items[kept:], latest.roles[kept:]), end


def _size(entries: list[tuple[str, Prompt]]) -> int:
    return sum([len(text) + _ENTRY_CHARS for text, _ in entries])


def _extend(known: Prompt, items: Any) -> Prompt | None:
    if is_map(items):
        items = items.get("messages", (items,))
    return known.extended(items, roles_of(items)) if is_list(items) else None
