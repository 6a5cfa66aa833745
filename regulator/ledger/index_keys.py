"""The keys under which a report is listed, so that the other reports of its call can find it."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from ..events import SECOND, Cost
from ..stores.table import Table, encode
from .compare_costs import is_partial
from .compare_times import NEAR
from .records import (
    BY_MATCH,
    BY_RESPONSE_ID,
    BY_TIME,
    BY_TOKEN_COUNTS,
    CACHED_REPLIES,
    MODEL_IDS,
    SpanRecord,
    TraceRecord,
)
from .unanswered import CONVERSATIONS

MATCH_DELAY = 600 * SECOND
"""How far apart two reports with one `match` may end, if their output counts agree too."""
_MINUTE = 60 * SECOND
_HOUR = 60 * _MINUTE
_MAX_MINUTES = 16
_SLOT = 4 * SECOND


def index_keys(spans: Sequence[SpanRecord]) -> list[tuple[Table[Any], list[str]]]:
    """The index records that pairing these spans will read."""
    calls = [(span, span.cost) for span in spans if span.cost and span.cost.operation != "agent"]
    return [
        (BY_RESPONSE_ID, [cost.response_id for _, cost in calls if cost.response_id]),
        (BY_MATCH, [key for span in spans if span.match for key in match_keys(span)]),
        (CONVERSATIONS, [span.conversation for span in spans if span.progress]),
        (BY_TIME, [key for span, cost in calls for key in time_keys(span, cost)]),
        (BY_TOKEN_COUNTS, [key for span, cost in calls for key in token_count_keys(span, cost)]),
        (CACHED_REPLIES, [key for span, cost in calls if (key := reply_key(span, cost))]),
        (MODEL_IDS, [model_key(span, cost) for span, cost in calls if cost.repeats]),
    ]


def reply_key(span: SpanRecord, cost: Cost) -> str:
    """What a call has in common with the hits on its reply in a framework's cache. "" if it can have none."""
    if cost.repeats not in ("cacheable", "maybe cached"):
        return ""
    alike = (model_key(span, cost), cost.response_id, cost.usage, span.asked, span.answered, span.requested)
    return xxh3_64_hexdigest(encode(alike))


def model_key(span: SpanRecord, cost: Cost) -> str:
    """What the reports of one model from one instrumentor have in common."""
    return f"{span.scope} {cost.request_model or cost.model}"


def token_count_keys(span: SpanRecord, cost: Cost) -> list[str]:
    """Reports with the same counts share one of these keys if they overlap in time."""
    usage = cost.usage
    if span.source == "direct" or not (usage and usage.input_tokens):
        return []
    if span.start // _MINUTE == (minute := span.end // _MINUTE):
        return [f"{usage.input_tokens}:{usage.output_tokens}:{minute}"]
    return for_each_minute(f"{usage.input_tokens}:{usage.output_tokens}", span)


def match_keys(span: SpanRecord) -> list[str]:
    """A span, its log record and its line in a transcript share one of these keys."""
    hours = {span.end // _HOUR, (span.end + MATCH_DELAY) // _HOUR}
    return [f"{span.match} @{hour}" for hour in sorted(hours)]


def time_keys(span: SpanRecord, cost: Cost, trace: TraceRecord | None = None) -> Sequence[str]:
    """Two reports that may be paired by their times share a key, of their trace or of their service.

    Without the `trace`, those keys are left out that depend on its other spans.
    """
    partial = is_partial(cost)
    by_service = partial or cost.detached or not span.parent
    # The calls in `OVERFLOW` cannot be brought in later, and a provider SDK's are the likeliest needed.
    by_trace = partial or (
        trace and (trace.timed or (trace.overflows and cost.firsthand and span.source == "span"))
    )
    if not ((by_service or by_trace) and is_timed(span, cost)):
        return ()
    keys = ()
    # A settlement names no service where the program has no tracing, and so no span to pair with.
    if by_service and (span.service or span.source != "settlement"):
        start, end, margin = span.start, span.end, NEAR if partial else 0
        keys = _slot_keys(
            span.service, (start - margin) // _SLOT, (start + margin) // _SLOT, (end - margin) // _SLOT,
            (end + margin) // _SLOT,
        )  # fmt: skip
    return (*for_each_minute(span.trace, span), *keys) if by_trace else keys


@lru_cache(maxsize=256)
def _slot_keys(service: str, *slots: int) -> tuple[str, ...]:
    return tuple(f"{short_hash(service)}/{slot}" for slot in sorted(set(slots)))


def is_timed(span: SpanRecord, cost: Cost) -> bool:
    """Log records lack their call's times, and a coding agent's reports are paired by their `match`."""
    return span.source in ("span", "record", "settlement") and not span.match and cost.operation != "agent"


def for_each_minute(prefix: str, span: SpanRecord) -> list[str]:
    first, last = span.start // _MINUTE, span.end // _MINUTE
    return [f"{prefix}:{minute}" for minute in range(max(first, last - _MAX_MINUTES), last + 1)]


@lru_cache(maxsize=256)
def short_hash(name: str) -> int:
    return xxh32_intdigest(name.encode(errors="replace"))
