"""Spans and log records in the one plain form that the SDK and OTLP are both read into.

Ids are lower-case hex, or empty. A value is None, str, bool, int, float, bytes, or a list, tuple or dict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct
from xxhash import xxh3_128_hexdigest

Attributes = Mapping[str, Any]


class RawSpan(Struct, gc=False):
    """A span. Each event is its name and its attributes."""

    trace_id: str
    span_id: str
    parent_id: str
    name: str
    start: int
    end: int
    attributes: Attributes
    resource: Attributes
    scope: str = ""
    events: Sequence[tuple[str, Attributes]] = ()
    failed: bool = False
    status_message: str = ""
    trace_state: str = ""
    dropped: int = 0
    """How many attributes it lost to the SDK's limit on their number."""
    last_event: int = 0
    """The time of its last event."""
    unended: bool = False
    """It was dropped without being ended, so `end` is only when that was noticed."""


class RawLog(Struct):
    """A log record, with the ids of the span that it was emitted in."""

    trace_id: str
    span_id: str
    event_name: str
    time: int
    attributes: Attributes
    resource: Attributes
    body: Any = None
    scope: str = ""


def derived_ids(trace_id: str, *content: object) -> tuple[str, str]:
    """A trace id and a span id for a span or record that lacks them, which are the same when it is resent."""
    digest = xxh3_128_hexdigest(repr(content).encode(errors="replace"))
    return trace_id or digest, digest[:16]
