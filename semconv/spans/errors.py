"""What went wrong in a span that failed."""

import re
from typing import Any, Final

from ..names import REFUSED
from ..raw import RawSpan
from ..values import content, label

_NAMED_ERROR: Final = re.compile(r"[A-Za-z_][\w.]{0,80}(?:Error|Exception)(?=[:(]|$)", re.ASCII)
_REFUSAL: Final = re.compile(r"(?:circuit_break|guardrail_block) \(\w+\): ")
"""How a `BrakeError` reads, which is all that some frameworks record of it."""


def error_kind(span: RawSpan) -> str:
    """Such as `RateLimitError`, for a span with no `error.type`. Never the error's text."""
    named = _NAMED_ERROR.match(span.status_message)
    return label(_exception(span, "exception.type")) or (named[0] if named else "error")


def error_message(span: RawSpan) -> str | None:
    """The error's text, which may quote a prompt."""
    return content(_exception(span, "exception.message") or span.status_message)


def is_refusal(error: str, span: RawSpan) -> bool:
    """The guard refused a call, so none was made. Counted as a failure, it would keep the stop in force."""
    marked = error.endswith("BrakeError") or span.attributes.get(REFUSED) is True
    return span.failed and (marked or _REFUSAL.search(span.status_message) is not None)


def _exception(span: RawSpan, key: str) -> Any:
    for name, attributes in span.events[::-1]:
        if name == "exception":
            return attributes.get(key)
    return None
