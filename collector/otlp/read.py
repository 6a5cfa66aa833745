"""OTLP requests to observations. Of a span that is not about GenAI, only the ids and keys are read."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor_pb2 import FieldDescriptorProto
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from ...regulator.events import Observation
from ...semconv import RawLog, RawSpan, Reader
from .protobuf_variants import variant
from .signals import Request

_NO_TRACE = frozenset({"", "0" * 32})
_NO_SPAN = frozenset({"", "0" * 16})
_key = attrgetter("key")


def observations(request: Request, reader: Reader) -> list[Observation]:
    """One for each span, in order, or those that the log records give."""
    if isinstance(request, ExportTraceServiceRequest):
        return [observation for _, _, observation in read_spans(request, reader)]
    if isinstance(request, ExportLogsServiceRequest):
        return reader.logs(list(_logs(request, reader)))
    return []


def all_plain(data: bytes, reader: Reader) -> bool:
    """Whether no span of a sound protobuf request says more than its ids. Runs no Python code for a span."""
    spans = _merged_traces().FromString(data).resource_spans.scope_spans.spans
    return not spans.HasField("events") and reader.span_filter.is_plain(spans.attributes.key[:])


@cache
def _merged_traces() -> Any:
    """Protobuf merges the repeats of a field that is declared single, so all keys end up in one list."""

    def edit(field: FieldDescriptorProto) -> None:
        if field.name in ("resource_spans", "scope_spans", "spans", "attributes", "events"):
            field.label = field.LABEL_OPTIONAL
        elif field.name == "key":
            field.label = field.LABEL_REPEATED

    return variant(ExportTraceServiceRequest, edit)


def read_spans(
    request: ExportTraceServiceRequest,
    reader: Reader,
    pause: Callable[[], None] = lambda: None,
    *,
    plain: bool = False,
) -> Iterator[tuple[Span, RawSpan | None, Observation]]:
    """Each span, its decoded form unless it is plain, and what it tells.

    `pause` precedes each decoding. `plain` is what `all_plain` said of the request.
    """
    known_plain, is_plain = reader.span_filter.known_plain.issuperset, reader.span_filter.is_plain
    for group in request.resource_spans:
        resource = attributes(group.resource.attributes)
        for scoped in group.scope_spans:
            scope = scoped.scope.name
            for span in scoped.spans[:]:
                trace_id, span_id = span.trace_id.hex(), span.span_id.hex()
                has_ids = trace_id not in _NO_TRACE and span_id not in _NO_SPAN
                if not has_ids:
                    trace_id, span_id = "" if trace_id in _NO_TRACE else trace_id, ""
                if (parent_id := span.parent_span_id.hex()) in _NO_SPAN:
                    parent_id = ""
                start, end = span.start_time_unix_nano, span.end_time_unix_nano
                pairs = () if plain and has_ids else span.attributes[:]
                events = () if plain else span.events
                known = has_ids and not events and known_plain(map(_key, pairs))
                given = {} if known else attributes(pairs)
                if known or (has_ids and not events and is_plain(given)):
                    yield span, None, Observation(trace_id, span_id, parent_id, start, end)
                    continue
                pause()
                status = span.status
                raw = RawSpan(
                    trace_id,
                    span_id,
                    parent_id,
                    span.name,
                    start,
                    end,
                    given,
                    resource,
                    scope,
                    [(event.name, attributes(event.attributes)) for event in events[:]] if events else (),
                    status.code == Status.STATUS_CODE_ERROR,
                    status.message,
                    span.trace_state,
                    span.dropped_attributes_count,
                    events[-1].time_unix_nano if events else 0,
                )
                yield span, raw, reader.span(raw)


def attributes(pairs: Iterable[KeyValue]) -> dict[str, Any]:
    """OTLP's key-value pairs as a dict of Python values."""
    # Most values are strings or counts, and asking for those outright is quicker than asking for the type.
    return {pair.key: (held := pair.value).string_value or held.int_value or _value(held) for pair in pairs}


def _value(value: AnyValue) -> Any:
    kind = value.WhichOneof("value")
    if kind == "array_value":
        return tuple([item.string_value or _value(item) for item in value.array_value.values[:]])
    if kind == "kvlist_value":
        return attributes(value.kvlist_value.values[:])
    return getattr(value, kind) if kind else None


def _logs(request: ExportLogsServiceRequest, reader: Reader) -> Iterator[RawLog]:
    for group in request.resource_logs:
        resource = attributes(group.resource.attributes)
        for scoped in group.scope_logs:
            for record in scoped.log_records:
                pairs = record.attributes[:]
                if reader.wants_log(record.event_name, [pair.key for pair in pairs]):
                    trace_id, span_id = record.trace_id.hex(), record.span_id.hex()
                    yield RawLog(
                        "" if trace_id in _NO_TRACE else trace_id,
                        "" if span_id in _NO_SPAN else span_id,
                        record.event_name,
                        record.time_unix_nano or record.observed_time_unix_nano,
                        attributes(pairs),
                        resource,
                        _value(record.body),
                        scoped.scope.name,
                    )
