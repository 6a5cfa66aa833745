"""The messages of a request that is about to be sent: their size, their turn, and what can be dropped."""

from collections.abc import Iterable, Sequence
from typing import Any, Final, Literal

import msgspec
from xxhash import xxh3_64_intdigest

from ...regulator.events import ToolResult, TurnStart
from ...regulator.text.tokens import MEDIA_TOKENS, ContentSize, measure
from ..conversation import read_prompt
from ..messages import read_message, role_of

Speaker = Literal["system", "user", "result", "model"]

_MAX_REMEMBERED: Final = 50_000
_remembered: dict[int, tuple[ContentSize, Speaker]] = {}
"""By a hash of each message, since an agent resends its whole history with every call."""
_encode = msgspec.msgpack.Encoder().encode

_IMAGE_TOKENS: Final = (("gpt-4o-mini", 48_200), ("gpt-5", 16_400), ("gpt-6", 16_400), ("", 4800))
"""The most that one image is billed as, by the first of these that the model's name holds."""
_ENCRYPTED_CHARS_PER_TOKEN: Final = 4


class OutgoingPrompt:
    """`messages` are dicts in any provider's shape. `extras` is the rest of the input, such as the tools."""

    def __init__(
        self, model: str, messages: Sequence[Any], instructions: Any = None, extras: Iterable[Any] = ()
    ) -> None:
        self.messages = messages
        known = [_known(message) for message in messages]
        fixed = [_known(content)[0] for content in (instructions, *extras) if content]
        sizes = [size for size, _ in known]
        self.speakers: list[Speaker] = [speaker for _, speaker in known]
        per_image = next(tokens for name, tokens in _IMAGE_TOKENS if name in model) - MEDIA_TOKENS
        self._tokens = [
            tokens + images * per_image + encrypted // _ENCRYPTED_CHARS_PER_TOKEN
            for tokens, images, _, encrypted in (*sizes, *fixed)
        ]
        self.tokens = sum(self._tokens)
        self.has_files = any(size.files for size in (*sizes, *fixed))
        events = read_prompt(messages, instructions)
        self.turn = next((event for event in events if isinstance(event, TurnStart)), None)
        self.results = [event for event in events if isinstance(event, ToolResult)]
        """The tool results that came after the model last spoke."""
        self._droppable = self._groups()
        self.least_tokens = self.tokens - sum(self._tokens[at] for group in self._droppable for at in group)

    def to_drop(self, excess_tokens: int) -> set[int]:
        """The places of as many of the oldest messages as must go to save this many tokens."""
        dropped: set[int] = set()
        for group in self._droppable:
            if excess_tokens <= 0:
                break
            dropped.update(group)
            excess_tokens -= sum(self._tokens[at] for at in group)
        return dropped

    def _groups(self) -> list[list[int]]:
        """Earlier turns, then this turn's earlier steps, oldest first. A call stays with its result."""
        speakers = self.speakers
        current = max((at for at, speaker in enumerate(speakers) if speaker == "user"), default=-1)
        groups: list[list[int]] = []
        previous = "system"
        for at, speaker in enumerate(speakers):
            if speaker == "system":
                continue
            if not groups or speaker == "user" or (at > current and speaker == "model" != previous):
                groups.append([])
            groups[-1].append(at)
            previous = speaker
        kept = {current, self._joined_ask(current)}
        # A prompt that begins with a result answers a call which the provider has stored.
        return [group for group in groups[:-1] if kept.isdisjoint(group) and speakers[group[0]] != "result"]

    def _joined_ask(self, current: int) -> int:
        """The place of the user's latest words, where an API has joined them to tool results."""
        if self.turn and (current < 0 or read_message(self.messages[current], "user").text != self.turn.text):
            for at in range(len(self.messages) - 1, current, -1):
                if read_message(self.messages[at], "user").text == self.turn.text:
                    return at
        return current


def _known(content: Any) -> tuple[ContentSize, Speaker]:
    try:
        key = xxh3_64_intdigest(_encode(content))
    except (TypeError, ValueError, OverflowError):
        return measure(content), _speaker(content)
    if (found := _remembered.get(key)) is None:
        if len(_remembered) >= _MAX_REMEMBERED:
            _remembered.clear()
        found = _remembered[key] = measure(content), _speaker(content)
    return found


def _speaker(message: Any) -> Speaker:
    role = role_of(message)
    if role == "user":
        return "result" if read_message(message, role).results else "user"
    return "system" if role == "system" else "result" if role == "tool" else "model"
