"""What is new in a model call's messages, as events."""

from collections.abc import Callable, Sequence
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from ...regulator.events import Event, ToolCall, ToolResult, TurnStart
from ...regulator.message_cues import HISTORY, is_users_own
from ...regulator.runtime import TextMemo, late_import
from ..values import dig, is_list, is_map, parse
from .message import Message, decode_parts, read_message, roles_of
from .smolagents import RESULT_OPENS, as_exchange
from .standard import StandardMessage, decode_standard, results_in_order

_MAX_INSTRUCTIONS: Final = 16
_read_instructions = TextMemo[int, tuple[str, str]]()
"""The latest system prompts, as recorded and as read. Their lengths find them quicker than a hash would."""


class Prompt(Struct, gc=False):
    """A prompt's messages, of which only the user's and the last few are ever read."""

    items: list[Any] = []
    roles: list[str] = []
    expand: Callable[[Any], Any] | None = None
    """Makes a message of an item that is not one yet."""
    start_lost: bool = False
    """The first messages fell to the SDK's limit on attributes."""
    turns: int = 0
    """How many messages the user wrote. The fields below describe the latest of them."""
    asked_at: int = -1
    asked: str = ""
    asked_with_results: bool = False
    asked_with_media: bool = False
    history: Sequence[str] = ()
    system: str = ""

    def message(self, place: int) -> Message:
        """What the message at a place says."""
        item = self.items[place]
        if type(item) is StandardMessage:
            said = item.read(self.roles[place])
        else:
            said = read_message(self.expand(item) if self.expand else item, self.roles[place])
        # An instrumentor of the client records what smolagents sends, in which a result is the user's text.
        if said.text.startswith(RESULT_OPENS) and self.roles[place - 1 : place + 1] == ["assistant", "user"]:
            asked = {"role": "assistant", "content": self.message(place - 1).text}
            if exchange := as_exchange(asked, {"content": said.text}):
                return read_message(exchange[1], "user")
        return said

    def extended(self, items: Sequence[Any], roles: list[str]) -> "Prompt":
        """A copy with more messages at its end. The earlier ones are not read again."""
        longer = replace(self, items=[*self.items, *items], roles=self.roles + roles)
        if "user" in roles:
            longer.find_turn(len(self.items))
        return longer

    def find_turn(self, start: int) -> None:
        """Take note of the messages that the user wrote, from `start` on."""
        roles, earlier_at = self.roles, self.asked_at
        earlier = [*self.history, self.asked] if self.asked else self.history
        asks: dict[int, str] = {}
        for place in range(start, len(roles)):
            if roles[place] == "user":
                message = self.message(place)
                joined = bool(message.results)
                if is_users_own(message.text, joined and not _has_hidden_text(self.items[place])):
                    asks[place] = self.asked = message.text
                    self.asked_at, self.asked_with_results = place, joined
                    self.asked_with_media = message.media
        if not asks:
            return
        if not self.turns and roles[0] == "system" and not self.start_lost:
            self.system = self.message(0).text
        self.turns += len(asks)
        texts: list[str] = []
        for place in range(self.asked_at - 1, earlier_at, -1):
            if text := self.message(place).text if roles[place] == "assistant" else asks.get(place):
                texts.append(text)
                if len(texts) == HISTORY:
                    break
        self.history = [*earlier, *texts[::-1]][-HISTORY:] if self.asked_at else ()

    def events(self, instructions: Any) -> list[Event]:
        """The user's latest message, then the results that came after the model last spoke."""
        events, opens = results_in_order(self.items), False
        if not events:
            events, opens = self._ending()
        # A prompt whose start is lost gives no steady count of turns.
        if self.turns and (opens or not self.start_lost):
            system = _instructions(instructions) if instructions else self.system
            events.insert(
                0, TurnStart(self.asked, self.turns, opens, self.history, system, self.asked_with_media)
            )
        return events

    def _ending(self) -> tuple[list[Event], bool]:
        """The results that came after the model last spoke, and whether the user's message opens a turn."""
        roles, asked_at = self.roles, self.asked_at
        place = len(roles) - 1
        results: list[ToolResult] = []
        opens = True
        while place >= 0 and (role := roles[place]) != "assistant":
            if role == "tool" or (role == "user" and (place != asked_at or self.asked_with_results)):
                results[:0] = self.message(place).results
                opens = opens and place <= asked_at
            place -= 1
        opens = opens and place < asked_at
        calls: list[ToolCall] = []
        # The Responses API gives each of several parallel calls an item of its own.
        while results and place >= 0 and roles[place] == "assistant":
            calls[:0] = self.message(place).calls
            place -= 1
        return _paired(results, calls) if results else [], opens


def read_prompt(messages: Sequence[Any], instructions: Any = None) -> list[Event]:
    """A prompt's `TurnStart`, then a `ToolResult` for each result that came after the model last spoke.

    `messages` are plain dicts in the shape of any provider's API or of the conventions. `instructions` is
    the system prompt, as text or parts, where the API keeps it apart.
    """
    return Prompt().extended(messages, roles_of(messages)).events(instructions)


def _has_hidden_text(item: Any) -> bool:
    """With content off, a text part keeps only its type."""
    return dig(item, "parts", -1) == {"type": "text"}


def _instructions(given: Any) -> str:
    if type(given) is str and (known := _read_instructions.get(len(given))) and known[0] == given:
        return known[1]
    text = read_message({"content": decode_parts(given)}, "system").text
    if type(given) is str:
        if len(_read_instructions) >= _MAX_INSTRUCTIONS:
            _read_instructions.clear()
        _read_instructions[len(given)] = given, text
    return text


def _paired(results: list[ToolResult], calls: list[ToolCall]) -> list[Event]:
    """Each result with its call's name and arguments."""
    found: Sequence[ToolCall | None] = calls
    if not (len(results) == len(calls) == 1 and results[0].call_id == calls[0].call_id != ""):
        by_id = {call.call_id: call for call in calls if call.call_id}
        found = [by_id.get(result.call_id) for result in results]
        if len(by_id) < len(calls) or not any(found):
            found = _without_ids(results, calls)
    paired: list[Event] = []
    for place, result in enumerate(results):
        if (call := found[place]) is not None:
            call_id = call.call_id or result.call_id
            paired.append(ToolResult(call.name, result.result, result.failed, call_id, call.arguments, True))
        # With no name or id, nothing can tell which call it answers. With no call, it is the output of code.
        elif result.name or result.call_id or (result.result and not calls):
            paired.append(result)
    return paired


def _without_ids(results: list[ToolResult], calls: list[ToolCall]) -> list[ToolCall | None]:
    """By name, else by order. Gemini has no ids, some servers repeat one, and OpenLLMetry records another."""
    if len(calls) == len(results) and not any(result.name for result in results):
        return [*calls]
    by_name: dict[str, list[ToolCall]] = {}
    for call in reversed(calls):
        by_name.setdefault(call.name, []).append(call)
    return [by_name[result.name].pop() if by_name.get(result.name) else None for result in results]


def read_reply(value: Any, response_id: str = "") -> Message:
    """The text and tool calls of the model's first choice.

    `value` is one message, or a list of them such as the Responses API's `output`, as dicts or as JSON.
    Streams and the Responses API spread one choice over several messages; `response_id` helps to tell.
    """
    if type(value) is str:
        try:
            (only,) = decode_standard(value)
        except (ValueError, RecursionError):
            pass
        else:
            return only.read("assistant")
    items = parse(value)
    if not is_list(items):
        return read_message(items, "assistant") if is_map(items) else _cut_reply(value)
    if len(items) == 1:
        return read_message(items[0], "assistant")
    parts: list[Message] = []
    for item in items:
        parts.append(read_message(item, "assistant"))
        if response_id.startswith("chatcmpl") or (
            dig(item, "finish_reason") and not response_id.startswith("resp_")
        ):
            break
    # A tool that the provider ran has its result in the same reply.
    answered = {result.call_id for part in parts for result in part.results if result.call_id}
    calls = [call for part in parts for call in part.calls if call.call_id not in answered]
    return Message("assistant", "".join(part.text for part in parts), calls)


def _cut_reply(value: Any) -> Message:
    """JSON cut at a length limit still names its calls. Cut arguments would make unlike calls look alike."""
    with late_import:
        from pydantic_core import from_json
    try:
        items = from_json(value, allow_partial=True)
    except (ValueError, TypeError):
        return Message(damaged=True)
    calls = read_message(dig(items, 0), "assistant").calls
    cut = [ToolCall(call.name, None, call.call_id) for call in calls[-1:]]
    return Message(calls=[*calls[:-1], *cut], damaged=True)
