"""Spans and log records in the one plain form that the SDK and OTLP are both read into.

Ids are lower-case hex, or empty. A value is None, str, bool, int, float, bytes, or a list, tuple or dict.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

Attributes = Mapping[str, Any]


class RawSpan(Struct):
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


class RawLog(Struct):
    trace_id: str
    span_id: str
    event_name: str
    time: int
    attributes: Attributes
    resource: Attributes
    body: Any = None
    scope: str = ""
