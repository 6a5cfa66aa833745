"""Messages that arrive as span events or log records, in each generation of the conventions."""

from collections.abc import Sequence
from typing import Any, Final

from ..raw import Attributes
from ..spans.fields import Fields
from ..values import dig, is_map, number, parse
from .message import decode_parts

DETAILS: Final = "gen_ai.client.inference.operation.details"
CHOICE: Final = "gen_ai.choice"
MESSAGE_EVENTS: Final = {
    f"gen_ai.{role}.message": role for role in ("system", "developer", "user", "assistant", "tool")
}
ATTRIBUTE_EVENTS: Final = frozenset({DETAILS, "gen_ai.content.prompt", "gen_ai.content.completion"})
"""Events that hold the attributes which could as well be on the span."""

Events = Sequence[tuple[str, Attributes]]


def read_older_messages(fields: Fields, events: Events) -> None:
    """Fill in the prompt and the reply of a span that does not hold them as today's conventions say."""
    fields.prompt = fields.prompt or _plain(fields.plain_prompt, "user") or _prompt(events)
    fields.reply = fields.reply or _plain(fields.plain_reply, "assistant") or _reply(events)


def _plain(value: Any, role: str) -> Any:
    if isinstance(value, str) and value and not (value.startswith(("[", "{")) and '"role"' in value):
        return [{"role": role, "content": value}]
    return value


def _prompt(events: Events) -> list[dict[str, Any]] | None:
    messages: list[dict[str, Any]] = []
    for name, fields in events:
        if name not in MESSAGE_EVENTS:
            continue
        message = _message(_body(fields), MESSAGE_EVENTS[name])
        content = message.get("content")
        if content == "<elided>":
            continue  # Google ADK logs every message as the user's, and the true role goes with the content.
        if message["role"] == "user" and fields.get("gen_ai.system") == "aws.bedrock":
            # Bedrock's instrumentor logs each result, and then the user message that carried them all.
            carries = dig(messages, -1, "role") == "tool"
            if carries and not content:
                continue
            while dig(messages, -1, "role") == "tool":
                messages.pop()
        messages.append(message)
    return messages or None


def _reply(events: Events) -> list[dict[str, Any]] | None:
    messages: list[dict[str, Any]] = []
    for name, fields in events:
        if name == CHOICE and not number((body := _body(fields)).get("index")):
            content = body.get("message")
            more = content if is_map(content) else {} if content is None else {"content": content}
            messages.append(_message({**body, **more}, "assistant"))
    return messages or None


def _body(fields: Attributes) -> Attributes:
    body = parse(fields.get("gen_ai.event.content"))
    return body if is_map(body) else fields


def _message(body: Attributes, role: str) -> dict[str, Any]:
    content = body.get("content")
    if is_map(content) and "parts" in content:  # Gemini's own Content
        return {**content, "role": content.get("role") or role}
    return {**body, "role": role, "content": decode_parts(content)}
