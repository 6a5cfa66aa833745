"""Messages that arrive as span events or log records, in each generation of the conventions."""

from collections.abc import Sequence
from typing import Any, Final

from .messages import spelled_out
from .raw import Attributes
from .values import dig, is_map, number, parse

DETAILS: Final = "gen_ai.client.inference.operation.details"
CHOICE: Final = "gen_ai.choice"
ROLES: Final = {
    f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")
}
WHOLE: Final = frozenset({DETAILS, "gen_ai.content.prompt", "gen_ai.content.completion"})
"""Events that hold the attributes which could as well be on the span."""

Events = Sequence[tuple[str, Attributes]]


def prompt_from(events: Events) -> list[dict[str, Any]] | None:
    messages: list[dict[str, Any]] = []
    for name, fields in events:
        if name not in ROLES:
            continue
        message = _message(_body(fields), ROLES[name])
        said = message.get("content")
        if said == "<elided>":
            continue  # Google ADK logs every message as the user's, and the true role goes with the content.
        if message["role"] == "user" and fields.get("gen_ai.system") == "aws.bedrock":
            # Bedrock's instrumentor logs each result, and then the user message that carried them all.
            carries = dig(messages, -1, "role") == "tool"
            if carries and not said:
                continue
            while dig(messages, -1, "role") == "tool":
                messages.pop()
        messages.append(message)
    return messages or None


def reply_from(events: Events) -> list[dict[str, Any]] | None:
    messages: list[dict[str, Any]] = []
    for name, fields in events:
        if name == CHOICE and not number((body := _body(fields)).get("index")):
            said = body.get("message")
            more = said if is_map(said) else {} if said is None else {"content": said}
            messages.append(_message({**body, **more}, "assistant"))
    return messages or None


def _body(fields: Attributes) -> Attributes:
    body = parse(fields.get("gen_ai.event.content"))
    return body if is_map(body) else fields


def _message(body: Attributes, role: str) -> dict[str, Any]:
    said = body.get("content")
    if is_map(said) and "parts" in said:  # Gemini's own Content
        return {**said, "role": said.get("role") or role}
    return {**body, "role": role, "content": spelled_out(said)}
