"""Gemini CLI. It reports each call up to four times, and only `api_response` has all the counts."""

from typing import Final

from ...regulator.events import Progress
from ..gaps import NO_LOGS
from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..usage import count
from ..values import dig, label, parse
from .dialect import CALL, OPERATION, Dialect, classify_failure

_SCOPES: Final = ("gemini-cli",)
_AGENT_ROLES: Final = ("main", "subagent")
_ENDINGS: Final = ("api_response", "api_error", "loop_detected", CALL)
_ERRORS: Final = {"was aborted": "AbortError", "terminated": "UND_ERR_SOCKET"}
"""For a call that was interrupted or lost its connection, words in the message and the error's own name."""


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
    if span.name == "api_request":
        fields.cut_short, fields.kind = True, "chat" if _progress(span) else ""
    elif fields.error == "error":
        message = str(span.attributes.get("error"))
        fields.error = next((name for words, name in _ERRORS.items() if words in message), "error")


def _progress(span: RawSpan) -> Progress:
    """Auxiliary calls have other roles. They may run side by side, and each logs its own interruption."""
    role = span.attributes.get("role")
    if span.name == "api_request":
        return "sent" if role in _AGENT_ROLES else ""
    if span.name == "slash_command":
        return "quit" if span.attributes.get("command") == "quit" else ""
    return "ended" if span.name in _ENDINGS and role in (*_AGENT_ROLES, None) else ""


def _sub_agent(span: RawSpan) -> str:
    """A sub-agent's prompts are numbered after its id. In earlier versions, that id may itself hold a `#`."""
    is_sub_agent = span.attributes.get("role") == "subagent"
    return label(span.attributes.get("prompt_id")).rsplit("#", 1)[0] if is_sub_agent else ""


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
        "slash_command": "",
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
    progress=_progress,
    sub_agent=_sub_agent,
)
# The spans' messages are left out, as the log records tell of the same turns and tools.
GEMINI_CLI: Final = Dialect(
    "Gemini CLI", scopes=_SCOPES, reports_twice=True, prompt=(), reply=(), classify=_classify_span
)
