"""Claude Code and the Claude Agent SDK. Log records are their main signal; spans may repeat them."""

from typing import Any, Final

from ...regulator.runtime import TextMemo
from ..raw import RawSpan
from ..spans.fields import Fields, Kind, Outline
from ..values import dig, first, parse
from .dialect import Dialect, classify_failure

_SCOPES: Final = ("com.anthropic.claude_code",)
_USAGE: Final = {
    "input_tokens": "input",
    "output_tokens": "output",
    "cache_read_tokens": "cache_read",
    "cache_creation_tokens": "cache_write",
    "cache_creation_1h_tokens": "cache_write_1h",
}
_SPAN_KINDS: Final[dict[str, Kind]] = {
    "claude_code.llm_request": "chat",
    "claude_code.tool": "tool",
    "claude_code.tool.execution": "agent",
}
_MAX_FAILURES: Final = 1024

_failures = TextMemo[str, Any]()
"""The errors of the latest tools that failed, by the tool span's id. Only its child, sent first, has them."""


def _classify_call(fields: Fields, outline: Outline) -> None:
    fields.provider = fields.provider or "anthropic"
    fields.service_tier = "fast" if outline.labels.get("speed") == "fast" else ""
    if fields.kind == "chat" and outline.labels.get("success") == "false":
        fields.error = fields.error or "error"


def _classify_record(fields: Fields, outline: Outline) -> None:
    _classify_call(fields, outline)
    classify_failure(fields, outline)


def _classify_span(fields: Fields, outline: Outline) -> None:
    fields.kind = _SPAN_KINDS.get(outline.span_name, "")
    _classify_call(fields, outline)


def _amend_call(fields: Fields, span: RawSpan) -> None:
    if fields.kind == "agent" and span.attributes.get("success") in (False, "false"):
        _failures[span.parent_id] = span.attributes.get("error")
        if len(_failures) > _MAX_FAILURES:
            _failures.popitem(last=False)
    if "claude" not in (fields.model or fields.request_model):
        # Behind a gateway it can call any model, and it knows the prices of Claude alone.
        fields.billed_usd, fields.library_usd = None, fields.billed_usd


def _amend_tool_record(fields: Fields, span: RawSpan) -> None:
    if fields.tool_name == "Bash":
        # As on the span. The rest is a description, which the model words afresh each time.
        command = dig(parse(span.attributes.get("tool_parameters")), "full_command")
        fields.tool_arguments = (
            command or dig(parse(fields.tool_arguments), "command") or fields.tool_arguments
        )


def _amend_tool_span(fields: Fields, span: RawSpan) -> None:
    if output := dict(span.events).get("tool.output"):
        fields.tool_result = first(output, ("output", "content", "diff"))
        # Without the result, two edits of one file would look the same.
        fields.tool_arguments = fields.tool_arguments or span.attributes.get("file_path")
    if span.span_id in _failures:
        fields.tool_failed, fields.tool_result = True, fields.tool_result or _failures.get(span.span_id)


# Response ids are left out. A span has the message's and a record the request's, so they would not pair.
CLAUDE_CODE_RECORDS: Final = Dialect(
    "Claude Code",
    scopes=_SCOPES,
    event_prefix="claude_code.",
    events={"api_request": "chat", "api_error": "chat", "tool_result": "tool", "user_prompt": "turn"},
    reports_twice=True,
    cache_apart=True,
    model=("model",),
    billed_usd=("cost_usd",),
    usage=_USAGE,
    user_message=("prompt",),
    tool_name=("tool_name",),
    tool_call_id=("tool_use_id",),
    tool_arguments=("tool_input",),
    tool_result=("error",),
    classify=_classify_record,
    label_keys=("speed", "success", "status_code"),
    amend_call=_amend_call,
    amend_tool=_amend_tool_record,
)
CLAUDE_CODE: Final = Dialect(
    "Claude Code",
    scopes=_SCOPES,
    reports_twice=True,
    cache_apart=True,
    model=("gen_ai.response.model", "model"),
    response_id=(),
    billed_usd=("cost_usd",),
    usage=_USAGE,
    tool_name=("tool_name",),
    tool_call_id=("tool_use_id",),
    tool_arguments=("full_command",),
    classify=_classify_span,
    label_keys=("speed", "success"),
    amend_call=_amend_call,
    amend_tool=_amend_tool_span,
)
