"""One message, in the shape of the conventions or of any provider's API, in one form.

Libraries mix these shapes freely, so a message is read by its keys and not by its dialect.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, Final

from msgspec import Struct

from ...regulator.events import ToolCall, ToolResult
from ...regulator.message_cues import ADVICE_TAG, reads_as_error
from ..values import content, first, first_label, is_list, is_map, label, parse
from .tool_results import flagged, unwrap

_ROLES: Final = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "model": "assistant",
    "ai": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
    "tool-response": "tool",
}
_TEXT: Final = frozenset({"text", "input_text", "output_text", "refusal"})
_BUILT_IN: Final = {f"{name}_call": name for name in ("shell", "local_shell", "apply_patch", "computer")}
"""OpenAI's built-in tools that the application runs. Their calls have a type in place of a name."""
_CALL: Final = frozenset(
    {"tool_call", "tool-call", "tool_use", "function_call", "custom_tool_call", *_BUILT_IN}
)
_RESULT: Final = frozenset(
    {"tool_call_response", "tool-result", "tool_result", "function_call_output", "custom_tool_call_output"}
    | {f"{kind}_output" for kind in _BUILT_IN}
)
_OTHER: Final = frozenset({"image", "image_url", "document", "thinking", "reasoning"})
# Bedrock, Gemini, Genkit and Haystack tell a part's kind by its one key.
_CALL_KEYS: Final = ("toolUse", "function_call", "functionCall", "toolRequest", "tool_call")
_RESULT_KEYS: Final = (
    "toolResult",
    "function_response",
    "functionResponse",
    "toolResponse",
    "tool_call_result",
)
_PART_KEYS: Final = frozenset({"text", "image", "document", "reasoningContent", *_CALL_KEYS, *_RESULT_KEYS})

_ID: Final = ("call_id", "tool_call_id", "toolCallId", "tool_use_id", "toolUseId", "id", "ref")
_NAME: Final = ("name", "toolName", "tool_name")
_ARGUMENTS: Final = ("arguments", "input", "args", "action", "actions", "operation")
_OUTCOME: Final = ("response", "result", "output", "content", "parts")
_get_role: Final = itemgetter("role")


class Message(Struct, gc=False):
    """What one message says. `role` is `system`, `user`, `assistant`, `tool`, or "" for any other."""

    role: str = ""
    text: str = ""
    calls: Sequence[ToolCall] = ()
    results: Sequence[ToolResult] = ()
    damaged: bool = False
    """Its JSON was cut short or malformed."""
    media: bool = False
    """It holds something that is not read, such as an image."""


def role_of(item: Any) -> str:
    """The role of a message in any provider's shape, as `Message.role` spells it."""
    if not is_map(item):
        return ""
    if type(role := item.get("role")) is str:
        return role_named(role)
    kind = item.get("type")  # The Responses API lists calls and results beside the messages.
    if type(kind) is not str:
        return ""
    return "assistant" if kind in _CALL else "tool" if kind in _RESULT else ""


def role_named(name: Any) -> str:
    """The role that a library calls by this name."""
    return _ROLES.get(name) or _ROLES.get(name.lower(), "") if type(name) is str else ""


def roles_of(items: Sequence[Any]) -> list[str]:
    """The role of each message. Where all have a usual one, no Python code runs for a message."""
    try:
        return list(map(_ROLES.__getitem__, map(_get_role, items)))
    except (LookupError, TypeError):
        return list(map(role_of, items))


def read_message(item: Any, role: str) -> Message:
    """The text, tool calls and tool results of a message whose role `role_of` gave."""
    if not is_map(item):
        return Message(role)
    parts: Any = item.get("parts") or item.get("content")
    if parts.__class__ is not list and not is_list(parts):
        bare = "type" in item and "role" not in item
        parts = (item,) if bare else () if parts is None else (parts,)
    texts: list[str] = []
    calls: list[ToolCall] = []
    results: list[ToolResult] = []
    media = False
    for part in parts:
        if not is_map(part):
            text = part
        elif type(kind := part.get("type")) is not str:
            text = None if part.get("thought") else part.get("text")
            if is_map(inner := first(part, _CALL_KEYS)):
                calls.append(_call(inner))
            elif is_map(inner := first(part, _RESULT_KEYS)):
                results.append(_result(inner))
            elif "text" not in part and "cachePoint" not in part:
                media = True
        elif kind in _TEXT:
            text = part.get("content") or part.get("text") or part.get("refusal")
        else:
            if kind in _CALL:
                calls.append(_call(part))
            elif kind in _RESULT:
                results.append(_result(part))
            elif kind != "reasoning":
                media = True
            continue
        if type(text) is str and (text := text if len(text) >= 20 and text.isascii() else content(text)):
            texts.append(text)
    while len(texts) > 1 and texts[-1].startswith(f"<{ADVICE_TAG}>"):  # The guard's words, not the user's.
        texts.pop()
    if role == "tool":
        return Message(role, "", (), results or [_result(item)])
    if not calls and role == "assistant" and ("tool_calls" in item or "function_call" in item):
        if is_list(listed := item.get("tool_calls")):
            calls = [_call(call) for call in listed if is_map(call)]
        elif is_map(call := item.get("function_call")):
            calls = [_call(call)]
    return Message(role, "\n".join(texts), calls, results, media=media)


def decode_parts(text: Any) -> Any:
    """A message's parts, where a library could record only a string and so wrote them as JSON."""
    if isinstance(text, str) and text.startswith("[{"):
        parts = parse(text)
        if is_list(parts) and all(map(_is_part, parts)):
            return parts
    return text


def _is_part(part: Any) -> bool:
    if not is_map(part):
        return False
    if type(kind := part.get("type")) is str:
        return kind in _TEXT or kind in _CALL or kind in _RESULT or kind in _OTHER
    return not _PART_KEYS.isdisjoint(part)


def _call(part: dict[str, Any]) -> ToolCall:
    function = part if "name" in part else part.get("function") or part.get("custom")
    if not is_map(function):
        function = part
    name = first_label(function, _NAME) or _BUILT_IN.get(label(part.get("type")), "")
    return ToolCall(name, content(first(function, _ARGUMENTS)), first_label(part, _ID))


def _result(part: dict[str, Any]) -> ToolResult:
    outcome = first(part, _OUTCOME)
    text, failed = (content(outcome), False) if type(outcome) is str else unwrap(outcome)
    if part.get("type") == "apply_patch_call_output":  # Its status may be all that it says.
        text, failed = text or label(part.get("status")), failed or part.get("status") == "failed"
    failed = failed or flagged(part) or reads_as_error(text)
    return ToolResult(first_label(part, _NAME), text, failed, first_label(part, _ID), quoted=True)
