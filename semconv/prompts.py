"""A prompt's messages, read no further than is needed. An agent resends its whole history with each call."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from ..regulator.cues import is_users_own
from .messages import Message, read_message, role_of
from .values import dig, is_list, is_map, parse

_LONG: Final = 8192
_KEPT_CHARS: Final = 4_000_000


class Prompt(Struct):
    items: Sequence[Any] = ()
    roles: Sequence[str] = ()
    asks: Sequence[tuple[int, str]] = ()
    """The place and text of each message that the user wrote."""
    joined: bool = False
    """The last of those also carries tool results."""

    def message(self, place: int) -> Message:
        return read_message(self.items[place], self.roles[place])

    def extended(self, items: Sequence[Any]) -> "Prompt":
        roles, asks, joined = [*self.roles], [*self.asks], self.joined
        for item in items:
            if (role := role_of(item)) == "user":
                message = read_message(item, role)
                if is_users_own(message.text, bool(message.results) and not _has_hidden_text(item)):
                    asks.append((len(roles), message.text))
                    joined = bool(message.results)
            roles.append(role)
        return Prompt([*self.items, *items], roles, asks, joined)


_EMPTY: Final = Prompt()


def _has_hidden_text(item: Any) -> bool:
    """With content off, a text part keeps only its type."""
    return dig(item, "parts", -1) == {"type": "text"}


class Prompts:
    """Remembers recent long prompts, so that only the new end of the next one is decoded."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, str], tuple[str, Prompt]] = {}
        self._chars = 0

    def read(self, value: Any, trace_id: str) -> Prompt | None:
        """None if `value` is neither a list of messages nor one as JSON."""
        if not isinstance(value, str) or not _LONG < len(value) < _KEPT_CHARS:
            return _whole(value)
        key = (trace_id, value[:256])
        head, known = self._known.get(key, ("", None))
        if known and value.startswith(head) and value[len(head) : len(head) + 1] == ",":
            if not is_list(rest := parse("[" + value[len(head) + 1 :])):
                return None
            prompt = known.extended(rest)
        else:
            prompt = _whole(value)
        if prompt and prompt.items and value[0] + value[-1] == "[]":
            # Unlocked: a race can only miscount the size, which is set right at the next clearing.
            self._chars += len(value) - len(head)
            if self._chars > _KEPT_CHARS:
                self._known, self._chars = {}, len(value)
            self._known[key] = (value[:-1], prompt)
        return prompt


def _whole(value: Any) -> Prompt | None:
    items = parse(value)
    if is_map(items):
        items = items.get("messages", (items,))
    return _EMPTY.extended(items) if is_list(items) else None
