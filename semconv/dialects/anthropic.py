"""Anthropic's own SDK, which traces itself by default."""

from typing import Final

from ..raw import RawSpan
from ..spans.fields import Fields, Outline
from ..usage import count
from .dialect import CONVENTIONS, OPERATION, Dialect


def _classify(fields: Fields, outline: Outline) -> None:
    if OPERATION not in outline.labels:
        fields.kind = ""  # An endpoint that names a model but runs none, such as count_tokens.


def _amend_call(fields: Fields, span: RawSpan) -> None:
    # A stream gives its input count first, and its output count last.
    fields.cut_short = bool(fields.input or fields.cache_read) and not (fields.output or fields.finish_reason)
    if not (fields.error or fields.input or fields.cache_read or fields.output or _was_answered(span)):
        fields.error = "CancelledError"  # The SDK marks no error where the application stops the call.
    # Compaction is billed, but is left out of the message's own usage.
    fields.input += count(span.attributes.get("anthropic.usage.compaction.input_tokens"), fields.faults)
    fields.output += count(span.attributes.get("anthropic.usage.compaction.output_tokens"), fields.faults)


def _was_answered(span: RawSpan) -> bool:
    """Any other status is that of an attempt that the SDK went on to retry."""
    return span.attributes.get("http.response.status_code") == 200


ANTHROPIC_SDK: Final = Dialect(
    "Anthropic SDK",
    markers=("anthropic.message.stop_reason", "anthropic.tool_result.content"),
    scopes=("com.anthropic.sdk",),
    firsthand=True,
    session=("anthropic.session.id",),
    finish_reason=("anthropic.message.stop_reason", *CONVENTIONS.finish_reason),
    service_tier=("anthropic.response.service_tier",),
    tool_result=("anthropic.tool_result.content", *CONVENTIONS.tool_result),
    classify=_classify,
    amend_call=_amend_call,
)
