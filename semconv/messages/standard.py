"""Messages exactly as the conventions define them, which msgspec decodes and checks in one step.

Most recorded JSON has this shape. Anything else, down to one unknown key, is left to `messages`.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Final, Literal

import msgspec
from msgspec import Meta, Struct

from ...regulator.events import Event, ToolCall, ToolResult
from ...regulator.ids import MAX_LENGTH
from ...regulator.message_cues import reads_as_error
from ..values import WITHHELD, content
from .message import Message, read_message
from .tool_results import unwrap

_Name = Annotated[str, Meta(max_length=MAX_LENGTH)]


class _Part(Struct, forbid_unknown_fields=True, gc=False):
    pass


class _Text(_Part, tag="text"):
    content: str


class _Reasoning(_Part, tag="reasoning"):
    content: str


class _Call(_Part, tag="tool_call"):
    id: _Name
    name: _Name
    arguments: Any


class _Response(_Part, tag="tool_call_response"):
    id: _Name
    response: Any

    def read(self, name: str, arguments: str | None) -> ToolResult:
        result, failed = (
            (content(self.response), False) if type(self.response) is str else unwrap(self.response)
        )
        call_id = "" if self.id in WITHHELD else self.id
        return ToolResult(name, result, failed or reads_as_error(result), call_id, arguments, True)


class StandardMessage(Struct, forbid_unknown_fields=True, gc=False):
    """A message that is decoded but not yet read."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: list[_Text | _Reasoning | _Call | _Response]
    finish_reason: str | None = None

    def read(self, role: str) -> Message:
        """What `read_message` would give."""
        texts: list[str] = []
        calls: list[ToolCall] = []
        results: list[ToolResult] = []
        for part in self.parts:
            if type(part) is _Text:
                if len(text := part.content) >= 20 or (text and text not in WITHHELD):
                    texts.append(text)
            elif type(part) is _Call:
                call_id = "" if part.id in WITHHELD else part.id
                calls.append(ToolCall(part.name, content(part.arguments), call_id))
            elif type(part) is _Response:
                results.append(part.read("", None))
        if role == "tool":
            return (
                Message(role, "", (), results) if results else read_message(msgspec.to_builtins(self), role)
            )
        return Message(role, "\n".join(texts), calls, results)


def results_in_order(items: Sequence[Any]) -> list[Event]:
    """The results that end a prompt, if they answer the last reply's calls one by one. Otherwise none."""
    responses: list[_Part] = []
    for item in reversed(items):
        if type(item) is not StandardMessage:
            break
        if item.role == "tool":
            responses += item.parts[::-1]
            continue
        results: list[Event] = []
        for call in item.parts if item.role == "assistant" else ():
            if type(call) is _Call:
                if not (
                    responses and type(response := responses.pop()) is _Response and response.id == call.id
                ):
                    return []
                results.append(response.read(call.name, content(call.arguments)))
        return [] if responses else results
    return []


decode_standard: Final = msgspec.json.Decoder(list[StandardMessage]).decode
"""Raises `ValueError` or `RecursionError` for any other JSON."""
