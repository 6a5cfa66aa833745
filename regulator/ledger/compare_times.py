"""How the times of two reports compare."""

from ..events import SECOND
from .fingerprints import differ
from .records import SpanRecord, Timed

NEAR = SECOND
"""Two libraries begin their spans for one call, or else end them, within this time of each other."""
AT_ONCE = SECOND // 20
"""Two instrumentors that hear of a call by the same callback begin their spans within this time."""


def overlap(first: SpanRecord, second: SpanRecord) -> bool:
    start, end = max(first.start, second.start), min(first.end, second.end)
    return start < end or (start == end and (first.start == first.end or second.start == second.end))


def distance(span: SpanRecord | Timed, other: SpanRecord | Timed) -> tuple[bool, bool, int, str, str]:
    """Less is likelier to be the span's call."""
    prompts_differ = differ(span.asked, other.asked)
    return (span.trace != other.trace, prompts_differ, time_apart(span, other), other.trace, other.id)


def time_apart(span: SpanRecord | Timed, other: SpanRecord | Timed) -> int:
    """The end counts for little, as a stream's span may end early."""
    outer, inner = (span, other) if span.start < other.start else (other, span)
    apart = inner.start - outer.start + min(abs(outer.end - inner.end), AT_ONCE)
    if inner.end < outer.end and is_detached(outer):
        # It may have waited for any time before its client began, so there the end counts for more.
        apart = min(apart, AT_ONCE // 2 + outer.end - inner.end)
    return apart


def encloses(outer: SpanRecord, inner: SpanRecord) -> bool:
    return outer.start <= inner.start and inner.end <= outer.end


def began_together(first: SpanRecord, second: SpanRecord) -> bool:
    return abs(first.start - second.start) < NEAR


def ended_at_once(first: SpanRecord, second: SpanRecord) -> bool:
    return abs(first.end - second.end) <= AT_ONCE


def is_detached(span: SpanRecord | Timed) -> bool:
    return span.detached if isinstance(span, Timed) else bool(span.cost and span.cost.detached)


def lies_in_detached(inner: SpanRecord | Timed, outer: SpanRecord | Timed) -> bool:
    """Whether a span ran within one that was not current. It may have begun a moment before that one."""
    return is_detached(outer) and outer.start - AT_ONCE < inner.start and inner.end < outer.end
