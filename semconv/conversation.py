"""What is new in a model call's messages, as events."""

from collections.abc import Sequence
from typing import Any, Final

from pydantic_core import from_json

from ..regulator.cues import HISTORY
from ..regulator.events import MAX_TOKENS, Event, ToolCall, ToolResult, TurnStart, Usage
from .messages import Message, read_message, spelled_out
from .prompts import Prompt
from .values import dig, is_list, is_map, parse

_LOOK_BACK: Final = 64
"""How many messages are searched for earlier answers, which tool exchanges may bury."""


def read_prompt(messages: Sequence[Any], instructions: Any = None) -> list[Event]:
    """A prompt's `TurnStart`, then a `ToolResult` for each result that came after the model last spoke.

    `messages` are plain dicts in the shape of any provider's API or of the conventions. `instructions` is
    the system prompt, as text or parts, where the API keeps it apart.
    """
    return prompt_events(Prompt().extended(messages), instructions) if messages else []


def prompt_events(prompt: Prompt, instructions: Any) -> list[Event]:
    """The user's latest message, then the results that came after the model last spoke."""
    events: list[Event] = []
    items, asks, roles = prompt.items, prompt.asks, prompt.roles
    place = len(items) - 1
    results: list[ToolResult] = []
    latest = asks[-1][0] if asks else -1
    opens = True
    while place >= 0 and (role := roles[place]) != "assistant":
        if role == "tool" or (role == "user" and (place != latest or prompt.joined)):
            results += read_message(items[place], role).results[::-1]
            opens = opens and place <= latest
        place -= 1
    if asks:
        opens = opens and place < latest
        # A list whose first messages fell to the SDK's attribute limit gives no steady count of turns.
        if opens or items[0] is not None:
            history = _history(prompt) if latest else ()
            events.append(
                TurnStart(asks[-1][1], len(asks), opens, history, _instructions(prompt, instructions))
            )
    if results:
        calls: list[ToolCall] = []
        # The Responses API gives each of several parallel calls an item of its own.
        while place >= 0 and roles[place] == "assistant":
            calls += read_message(items[place], "assistant").calls[::-1]
            place -= 1
        events += _paired(results[::-1], calls[::-1])
    return events


def _history(prompt: Prompt) -> list[str]:
    items, end = prompt.items, prompt.asks[-1][0]
    asks = dict(prompt.asks[-HISTORY - 1 :])
    texts: list[str] = []
    for place in range(end - 1, max(end - _LOOK_BACK, 0) - 1, -1):
        if place in asks:
            text = asks[place]
        elif prompt.roles[place] == "assistant":
            text = read_message(items[place], "assistant").text
        else:
            continue
        if text:
            texts.append(text)
            if len(texts) == HISTORY:
                break
    return texts[::-1]


def _instructions(prompt: Prompt, given: Any) -> str:
    if given:
        return read_message({"content": spelled_out(given)}, "system").text
    return prompt.message(0).text if prompt.roles[0] == "system" else ""


def _paired(results: list[ToolResult], calls: list[ToolCall]) -> list[ToolResult]:
    """Each result with its call's name and arguments."""
    by_id = {call.call_id: call for call in calls if call.call_id}
    found = [by_id.get(result.call_id) for result in results]
    if len(by_id) < len(calls) or not any(found):
        found = _without_ids(results, calls)
    paired: list[ToolResult] = []
    for result, call in zip(results, found, strict=True):
        if call is not None:
            call_id = call.call_id or result.call_id
            paired.append(ToolResult(call.name, result.result, result.failed, call_id, call.arguments, True))
        elif result.name or result.call_id:  # With neither, nothing can tell which tool answered.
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


def read_reply(value: Any, response_id: str = "", faults: list[str] | None = None) -> Message:
    """The text and tool calls of the model's first choice.

    `value` is one message, or a list of them such as the Responses API's `output`, as dicts or as JSON.
    Streams and the Responses API spread one choice over several messages; `response_id` helps to tell.
    """
    items = parse(value)
    if not is_list(items):
        if is_map(items):
            return read_message(items, "assistant")
        if faults is not None:
            faults.append("messages")
        return _cut_reply(value)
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
    try:
        items = from_json(value, allow_partial=True)
    except (ValueError, TypeError):
        return Message()
    calls = read_message(dig(items, 0), "assistant").calls
    return Message(calls=[*calls[:-1], *(ToolCall(call.name, None, call.call_id) for call in calls[-1:])])


def guess_usage(prompt: Prompt | None, reply: Message, extras: Sequence[Any]) -> Usage | None:
    """A cautious count for an unmetered call. `extras` is the rest of the input, such as tool definitions."""
    asked = [prompt.message(place) for place in range(len(prompt.items))] if prompt else []
    if not any(message.text for message in asked):
        return None
    inputs = sum(map(_tokens, asked)) + sum(len(extra) // 3 for extra in extras if isinstance(extra, str))
    return Usage(min(inputs, MAX_TOKENS), min(_tokens(reply), MAX_TOKENS))


def _tokens(message: Message) -> int:
    """Three bytes a token is a little over the truth for English, and about right for Chinese."""
    calls = (call.name + (call.arguments or "") for call in message.calls)
    results = (result.result or "" for result in message.results)
    return 4 + len("".join((message.text, *calls, *results)).encode()) // 3
