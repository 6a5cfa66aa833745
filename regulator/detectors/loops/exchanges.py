"""One thing that the agent said, with what came back, reduced to hashes."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct
from xxhash import xxh3_64_intdigest

from ..hashes import short
from . import repeat_clues

_decode = msgspec.json.Decoder().decode
_encode_sorted = msgspec.json.Encoder(order="sorted").encode
_MAX_ECHOED = 8
_COMMAND = re.compile(
    r"```.*```|<(code|bash|execute\w*|command|action|tool_call)>.*|^Action ?\d*:.*", re.S | re.M
)
_JSON_COMMAND = re.compile(r'"commands?":.*', re.S)
_LAST_TAG = re.compile(r"</\w+>\s*</(\w+)>\s*$")
_TAG_CHARS = 80
_STATUS_CHARS = 40


class Exchange(Struct, array_like=True, gc=False):
    """A tool call with its result, or a reply with the message that followed it."""

    tool: str
    """Empty for a reply."""
    call: int
    """The hash of the tool and its arguments, or of the reply; 0 where they were not captured."""
    start: int
    end: int
    thinking: int
    """How long the model took before it, which is no wait."""
    timed: bool = False
    """Both the model and the tool were timed, so any time between them was spent idle."""
    fingerprint: int = 0
    """The hash of the call and the result together; 0 where either was not captured."""
    error: int = 0
    """The hash of the error less any arguments that it echoes, if the call failed."""
    rejected: int = 0
    """If the error names a part of the call as wrong: the call's length in words. Otherwise 0."""
    empty: bool = False
    """It plainly found nothing, or the reply was empty."""
    sleeps: bool = False
    polls: bool = False
    joins: bool = False
    """It belongs to the same round as the exchange before it."""
    status_only: bool = False
    """The result is a few words at most, as that of a pause or a poll is in any language."""

    def read_wording(self, arguments: str | None, result: str) -> None:
        """Find out what kind of repeat it would be."""
        self.sleeps = self.sleeps or repeat_clues.asks_to_sleep(self.tool, arguments)
        self.status_only = bool(self.tool) and len(result) <= _STATUS_CHARS
        self.polls = repeat_clues.is_poll(self.tool, arguments, result)
        self.empty = self.empty or (not self.error and repeat_clues.finds_nothing(result))

    def read_error(self, arguments: str | None, text: str, marked: bool) -> None:
        """Hash a failure, with its call and without. One that is not `marked` only reads like an error."""
        if not (text or self.call):
            return  # A name alone proves nothing.
        steady = repeat_clues.without_volatile(text)
        lasting = repeat_clues.without_ids(steady, repeat_clues.ANY_ID)
        # What only reads like an error may be the next report from a queue, about another order.
        own = (
            lasting
            if marked or lasting == steady
            else repeat_clues.without_ids(steady, repeat_clues.RANDOM_ID)
        )
        self.fingerprint = self.call and short(own, self.call)
        if arguments and repeat_clues.rejects_part(text, arguments):
            self.error, self.rejected = short(text), arguments.count(" ") + 1
            return
        for echoed in string_values(arguments)[:_MAX_ECHOED]:
            lasting = lasting.replace(echoed, "") if len(echoed) > 2 else lasting
        self.error = short(lasting, short(self.tool) or 1)


def hash_call(name: str, arguments: str | None) -> int:
    """The same whatever the order and spacing of JSON arguments. 0 if they were not captured."""
    if arguments is None:
        return 0
    try:
        canonical = _encode_sorted(_decode(arguments))
    except (ValueError, RecursionError):
        canonical = arguments.strip().encode("utf-8", "replace")
    return xxh3_64_intdigest(name.encode("utf-8", "replace") + canonical) >> 32 or 1


def find_command(reply: str) -> str:
    """The code in a reply, if any. Some agents write their actions so, each after a fresh thought."""
    # One character is found many times faster than several.
    has_tags = "<" in reply and "</" in reply
    found = (has_tags or ("`" in reply and "```" in reply) or "Action" in reply) and _COMMAND.search(reply)
    if found or (reply.startswith("{") and (found := _JSON_COMMAND.search(reply))):
        return found[0]
    # Others end the reply with an element that holds the arguments. A plain one may be only a status.
    tag = has_tags and _LAST_TAG.search(reply[-_TAG_CHARS:])
    return reply[start:] if tag and (start := reply.find(f"<{tag[1]}")) >= 0 else ""


def string_values(arguments: str | None) -> list[str]:
    """The texts that a call passes as its arguments."""
    try:
        return _strings(_decode(arguments or "").values())
    except (ValueError, RecursionError, AttributeError):
        return [arguments] if arguments else []


def _strings(values: Iterable[Any]) -> list[str]:
    found: list[str] = []
    for value in values:
        if isinstance(value, str):
            found.append(value)
        elif isinstance(value, dict | list):
            found += _strings(value.values() if isinstance(value, dict) else value)  # pyright: ignore
    return found
