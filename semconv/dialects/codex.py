"""OpenAI's Codex. Its log records say everything; its spans repeat the token counts."""

import re
from typing import Final

from ...regulator.events import Progress
from ...regulator.owner_keys import DEFAULT_MODEL, SESSION
from ..gaps import NO_LOGS
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from .dialect import USAGE, Dialect, classify_failure

_TURN_INPUT: Final = "codex.turn.token_usage.input_tokens"
_REQUESTS: Final = ("api_request", "websocket_request")
_BROKEN_STREAM: Final = re.compile("Transport error|idle timeout|stream closed before")
"""Such a request stays unanswered, as the model has worked on it."""
_CLOSED_SOCKET: Final = re.compile("websocket closed|WebSocket protocol error|IO error")
"""The WebSocket may have been closed before the request arrived."""
_COMMAND_HEADER: Final = re.compile(
    r"(?:(?:Chunk ID|Wall time|Original token count): .*\n|(Process .*\n|Exit code: .*\n))+"
)
_EXIT_CODE: Final = re.compile(r"(?:Process exited with code|Exit code:) (-?\d+)")


def _classify_record(fields: Fields, outline: Outline) -> None:
    if outline.span_name in _REQUESTS:
        fields.cut_short = True
    elif fields.kind == "chat" and not outline.has_usage:
        fields.kind = ""  # Every event of a stream is logged, and only the last has counts.
    classify_failure(fields, outline)


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if span.name in _REQUESTS and not _progress(span):
        fields.kind = ""


def _progress(span: RawSpan) -> Progress:
    """A request is logged once the provider has taken it or turned it down."""
    error = span.attributes.get("error.message")
    if span.name in _REQUESTS:
        is_stream = span.name == "websocket_request" or span.attributes.get("endpoint") == "/responses"
        return "sent" if is_stream and not error else ""
    if span.name == "sse_event" and error:
        if _BROKEN_STREAM.search(str(error)):
            return ""
        return "closed" if _CLOSED_SOCKET.search(str(error)) else "ended"
    return "ended" if "input_token_count" in span.attributes else ""


def _amend_tool(fields: Fields, _: RawSpan) -> None:
    """A command counts as a success whatever its exit code, and its output opens with an id and a time."""
    output = fields.tool_result
    if isinstance(output, str) and (header := _COMMAND_HEADER.match(output)):
        status = header[1] or ""
        fields.tool_result = status + output[header.end() :]
        if code := _EXIT_CODE.match(status):
            fields.tool_failed |= code[1] != "0"


def _classify_span(fields: Fields, outline: Outline) -> None:
    # The turn's own sums are left out, as its calls may be known from log records in no trace.
    fields.kind = "chat" if outline.has_usage else "agent" if _TURN_INPUT in outline.labels else ""
    fields.gap = NO_LOGS


CODEX_RECORDS: Final = Dialect(
    "Codex",
    event_prefix="codex.",
    events={**dict.fromkeys((*_REQUESTS, "sse_event"), "chat"), "tool_result": "tool", "user_prompt": "turn"},
    reports_twice=True,
    model=("model",),
    service_tier=("service_tier",),
    usage={
        "input_token_count": "input",
        "output_token_count": "output",
        "cached_token_count": "cache_read",
        "cache_write_token_count": "cache_write",
        "reasoning_token_count": "reasoning",
    },
    user_message=("prompt",),
    tool_name=("tool_name",),
    tool_call_id=("call_id",),
    tool_arguments=("arguments",),
    tool_result=("output",),
    classify=_classify_record,
    label_keys=("success",),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
    progress=_progress,
)
CODEX: Final = Dialect(
    "Codex",
    markers=("codex.usage.total_tokens", _TURN_INPUT, "codex.turn.reasoning_effort"),
    reports_twice=True,
    user=("user.account_id",),
    local_names={"thread.id": SESSION, "model": DEFAULT_MODEL},
    not_names={"thread.id": re.compile(r"\d+$")},  # The same key also holds the operating system's thread.
    usage=USAGE | {"codex.usage.reasoning_output_tokens": "reasoning"},
    classify=_classify_span,
)
