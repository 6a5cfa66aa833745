"""Gemini CLI. It reports each call up to four times, and only `api_response` has all the counts."""

from typing import Final

from ...regulator.events import Usage
from ...regulator.runtime import TextMemo
from ..gaps import NO_LOGS
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..usage import Counts, convert, count
from ..values import dig, label, parse
from .dialect import OPERATION, Dialect, classify_failure

_SCOPES: Final = ("gemini-cli",)
_MAX_SESSIONS: Final = 4096

_latest = TextMemo[str, tuple[str, Usage | None]]()
"""For each session's main conversation, the model of the latest request and the usage of the latest reply."""


def _classify_record(fields: Fields, outline: Outline) -> None:
    fields.provider = "gcp.vertex_ai" if outline.labels.get("auth_type") == "vertex-ai" else "gcp.gemini"
    classify_failure(fields, outline)
    if outline.span_name == "loop_detected":
        # Gemini CLI leaves the stream in which it sees a loop, and reports nothing else of that call.
        # Only its check by a second model comes between calls.
        fields.cut_short = outline.labels.get("loop_type") != "llm_detected_loop"
        fields.kind = "chat" if fields.cut_short else ""


def _amend_call(fields: Fields, span: RawSpan) -> None:
    # What Google's own tools, such as search, added to the prompt is billed as input.
    if added := count(span.attributes.get("tool_token_count"), fields.faults):
        fields.match = f"{fields.input}"
        fields.input += added
    session = label(span.attributes.get("session.id"))
    if session and span.attributes.get("role", "main") == "main":
        _follow_conversation(session, fields, span.name)
    if span.name == "api_request":
        fields.kind = ""


def _follow_conversation(session: str, fields: Fields, event: str) -> None:
    """The record of a stream that was left has no size, and may name no model. Earlier records have both."""
    model, usage = _latest.get(session, ("", None))
    if event in ("loop_detected", "api_error"):
        fields.model, fields.previous_usage = fields.model or model, usage
    elif event in ("api_request", "api_response"):
        counts = Counts(fields.input, fields.output + fields.reasoning, fields.cache_read)
        _latest.pop(session, None)  # It moves to the end, so the longest idle session is dropped first.
        _latest[session] = (fields.model, convert(counts) or usage)
        if len(_latest) > _MAX_SESSIONS:
            _latest.popitem(last=False)


def _amend_tool(fields: Fields, span: RawSpan) -> None:
    """A command counts as a success whatever its exit code. Of its output, only the length is known."""
    details = parse(span.attributes.get("metadata"))
    if dig(details, "isError") is True:
        length = span.attributes.get("content_length")
        fields.tool_failed = True
        fields.tool_result = fields.tool_result or f"Exit code {dig(details, 'exitCode')}, length {length}"


def _classify_span(fields: Fields, outline: Outline) -> None:
    if outline.labels.get(OPERATION) == "llm_call":
        fields.kind, fields.gap = "chat" if outline.has_usage else "agent", NO_LOGS
    else:
        fields.kind = ""


GEMINI_CLI_RECORDS: Final = Dialect(
    "Gemini CLI",
    scopes=_SCOPES,
    event_prefix="gemini_cli.",
    events={
        "api_request": "chat",
        "api_response": "chat",
        "api_error": "chat",
        "tool_call": "tool",
        "user_prompt": "turn",
        "loop_detected": "chat",
    },
    reports_twice=True,
    reasoning_apart=True,
    model=("model",),
    finish_reason=(),  # It is `stop` even where the reply asks for a tool.
    usage={
        "input_token_count": "input",
        "output_token_count": "output",
        "cached_content_token_count": "cache_read",
        "thoughts_token_count": "reasoning",
    },
    user_message=("prompt",),
    tool_name=("function_name",),
    tool_arguments=("function_args",),
    tool_result=("error",),
    classify=_classify_record,
    label_keys=("success", "status_code", "auth_type", "loop_type"),
    amend_call=_amend_call,
    amend_tool=_amend_tool,
)
# The spans' messages are left out, as the log records tell of the same turns and tools.
GEMINI_CLI: Final = Dialect(
    "Gemini CLI", scopes=_SCOPES, reports_twice=True, prompt=(), reply=(), classify=_classify_span
)
