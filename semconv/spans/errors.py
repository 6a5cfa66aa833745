"""What went wrong in a span that failed."""

import re
from typing import Any, Final

from ...regulator.message_cues import CANCELLATIONS
from ..failures import CONNECTION_LOST, GATEWAY_TIMEOUTS, NEVER_SENT, OUT_OF_TIME
from ..names import REFUSED
from ..raw import RawSpan
from ..values import content, label

_NAMED_ERROR: Final = re.compile(r"[A-Za-z_][\w.]{0,80}(?:Error|Exception)(?=[:(]|$)", re.ASCII)
_REFUSAL: Final = re.compile(r"(?:circuit_break|guardrail_block) \(\w+\): ")
"""How a `BrakeError` reads, which is all that some frameworks record of it."""
_RAISED: Final = re.compile(r"^(?:\w+\.)*+(\w+)(?::|$)", re.ASCII | re.MULTILINE)
"""A line of a Python stack trace that names the error, or one of its causes."""
_STATUS_IN_MESSAGE: Final = re.compile(r"(?:code: |^)(\d{3})\b")


def error_kind(span: RawSpan) -> str:
    """Such as `RateLimitError`, for a span with no `error.type`. Never the error's text."""
    kind, named = label(_exception(span, "exception.type")), _NAMED_ERROR.match(_description(span))
    # LangSmith records the text of every error as a plain `Exception`.
    return named[0] if named and kind in ("", "Exception") else kind or "error"


def error_message(span: RawSpan) -> str | None:
    """The error's text, which may quote a prompt."""
    return content(_exception(span, "exception.message") or span.status_message)


def is_refusal(error: str, span: RawSpan) -> bool:
    """The guard refused a call, so none was made. Counted as a failure, it would keep the stop in force."""
    marked = error.endswith("BrakeError") or span.attributes.get(REFUSED) is True
    return span.failed and (marked or _REFUSAL.search(_description(span)) is not None)


def went_unanswered(error: str, span: RawSpan) -> bool:
    """Whether the request was sent, and then timed out, was cancelled or lost its connection."""
    raised = {error.rpartition(".")[2], *_RAISED.findall(str(_exception(span, "exception.stacktrace")))}
    if not raised.isdisjoint(NEVER_SENT):
        return False
    quoted = _STATUS_IN_MESSAGE.search(_description(span), 0, 100)
    statuses = (error, str(span.attributes.get("http.response.status_code")), quoted and quoted[1])
    return (
        error.endswith(CANCELLATIONS)
        or OUT_OF_TIME.search(error) is not None
        or any(str(status) in statuses for status in GATEWAY_TIMEOUTS)
        or not raised.isdisjoint(CONNECTION_LOST)
    )


def _description(span: RawSpan) -> str:
    return span.status_message or str(_exception(span, "exception.message") or "")


def _exception(span: RawSpan, key: str) -> Any:
    for name, attributes in span.events[::-1]:
        if name == "exception":
            return attributes.get(key)
    return None
