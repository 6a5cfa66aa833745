"""A prompt's messages, read no further than is needed. An agent resends its whole history with each call."""

from collections.abc import Sequence
from typing import Any, Final

from msgspec import Struct

from .messages import Message, read_message, role_of
from .values import is_list, is_map, parse

_NOT_THE_USER: Final = (
    "For context:",  # Google ADK, quoting another agent
    "Validation feedback:",  # Pydantic AI, asking for another try
    "You must format the previous response as structured output",  # Strands
)
_LONG: Final = 8192
_KEPT_CHARS: Final = 4_000_000


class Prompt(Struct):
    items: Sequence[Any]
    asks: list[tuple[int, str]]
    """The place and text of each message that the user wrote."""

    def message(self, place: int) -> Message:
        item = self.items[place]
        return read_message(item, role_of(item))


def _asks(items: Sequence[Any], start: int = 0) -> list[tuple[int, str]]:
    found: list[tuple[int, str]] = []
    for place, item in enumerate(items, start):
        if role_of(item) == "user":
            message = read_message(item, "user")
            text = message.text
            # Some APIs join the user's next words to the results before them. Tagged text is a framework's.
            if not (text.startswith(_NOT_THE_USER) or (message.results and text[:1] in ("", "<", "["))):
                found.append((place, text))
    return found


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
            prompt = Prompt([*known.items, *rest], known.asks + _asks(rest, len(known.items)))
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
    return Prompt(items, _asks(items)) if is_list(items) else None
