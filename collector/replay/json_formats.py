"""The JSON formats in which traces are saved, each turned into OTLP/JSON.

Whatever is malformed in a record makes its converter raise one of `MALFORMED`.
"""

import base64
import re
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any, Final, NamedTuple

from ...semconv.values import is_list, is_map, parse
from ..otlp import Signal

Json = dict[str, Any]
OnDamage = Callable[[str], None]
"""Hears the place and cause of each record that is left out."""
MALFORMED: Final = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

NAMES: Final = (
    "OTLP/JSON with hex or base64 ids, OTLP protobuf, Jaeger's JSON, Zipkin's v2 JSON, Tempo's JSON, "
    "and the output of Python's ConsoleSpanExporter; as UTF-8, plain or with gzip"
)
WRAPPERS: Final = ("trace", "result")
"""The keys under which Tempo's v2 API and Jaeger's v3 API put an OTLP request."""


class Nesting(NamedTuple):
    """The keys under which an OTLP request holds one signal."""

    signal: Signal
    resources: str
    scopes: str
    records: str
    old_scopes: str
    """What `scopes` was called before OTLP 0.15, and still is in Grafana's export."""


SPANS: Final = Nesting("traces", "resourceSpans", "scopeSpans", "spans", "instrumentationLibrarySpans")
LOGS: Final = Nesting("logs", "resourceLogs", "scopeLogs", "logRecords", "instrumentationLibraryLogs")
OTLP_LISTS: Final = {
    "resourceSpans": SPANS,
    "batches": SPANS,
    "resource_spans": SPANS,
    "resourceLogs": LOGS,
    "resource_logs": LOGS,
}
METRICS: Final = ("resourceMetrics", "resource_metrics")
LISTS: Final = (*OTLP_LISTS, *METRICS, "data")
"""The keys of a document that hold a list of resources or, from Jaeger, of traces."""

_ID_DIGITS: Final = {"traceId": 32, "spanId": 16, "parentSpanId": 16}
_HEX: Final = re.compile(r"(?:0x)?([0-9a-fA-F]+)")
_BASE64_ID: Final = re.compile(r"((?:[A-Za-z0-9+/_-]{11}){1,2})={0,2}")
_NUMBER_FIELDS: Final = {bool: "boolValue", int: "intValue", float: "doubleValue"}
_ERROR: Final = 2
_EPOCH: Final = datetime.fromtimestamp(0, UTC)


class SavedRecord(NamedTuple):
    """One span or log record in OTLP/JSON, with its resource and scope."""

    nesting: Nesting
    resource: Any
    scope: Any
    fields: Json


def records(document: Any, on_damage: OnDamage) -> Iterator[SavedRecord]:
    """The records of a document in any known format. `on_damage` hears of each that is left out."""

    def each(items: Any, convert: Callable[[Any], Iterator[SavedRecord]], what: str) -> Iterator[SavedRecord]:
        if not is_list(items):
            on_damage(f"malformed {what}: not a list")
            return
        for item in items:
            try:
                yield from convert(item)
            except MALFORMED as error:
                on_damage(f"malformed {what} ({type(error).__name__}: {str(error)[:100]})")

    def resource(nesting: Nesting, entry: Json) -> Iterator[SavedRecord]:
        for scoped in entry.get(nesting.scopes) or entry.get(nesting.old_scopes) or ():
            scope = scoped.get("scope") or scoped.get("instrumentationLibrary")
            place = SavedRecord(nesting, entry.get("resource"), scope, {})
            yield from each(scoped.get(nesting.records) or (), lambda one, at=place: _otlp(at, one), "record")

    def any_format(value: Any) -> Iterator[SavedRecord]:
        if is_list(value):
            yield from each(value, any_format, "document")
        elif not is_map(value):
            on_damage("JSON in no known format")
        elif keys := [key for key in value if key in OTLP_LISTS]:
            for key in keys:
                entries = _camel_case(value[key]) if "_" in key else value[key]
                yield from each(entries or (), lambda entry, key=key: resource(OTLP_LISTS[key], entry), key)
        elif "traceID" in value and "spans" in value:
            yield from each(value["spans"], lambda span: _jaeger(span, value), "Jaeger span")
        elif "traceId" in value and "id" in value and "binaryAnnotations" not in value:
            yield from _zipkin(value)
        elif "context" in value and "start_time" in value:
            yield from _console_span(value)
        elif "observed_timestamp" in value and "body" in value:
            yield from _console_log(value)
        elif inner := [value[key] for key in (*WRAPPERS, "data") if key in value]:
            yield from any_format(inner[0])
        elif value and value.keys().isdisjoint(METRICS):
            on_damage("JSON in no known format")

    return each([document], any_format, "record")


def _otlp(place: SavedRecord, fields: Json) -> Iterator[SavedRecord]:
    for holder in (fields, *(fields.get("links") or ())):
        holder |= {key: _hex(holder[key], digits) for key, digits in _ID_DIGITS.items() if holder.get(key)}
    yield place._replace(fields=fields)


def _jaeger(span: Json, trace: Json) -> Iterator[SavedRecord]:
    def tags(pairs: Any) -> Json:
        return {pair["key"]: pair.get("value") for pair in pairs or ()}

    process = span.get("process") or (trace.get("processes") or dict[str, Json]()).get(
        span.get("processID", ""), {}
    )
    parents = [
        reference["spanID"]
        for reference in span.get("references") or ()
        if reference.get("refType") == "CHILD_OF" and reference.get("traceID") in (None, span["traceID"])
    ]
    events = [tags(log.get("fields")) for log in span.get("logs") or ()]
    yield _tagged_span(
        (span["traceID"], span["spanID"], parents[0] if parents else span.get("parentSpanID")),
        span.get("operationName"),
        (span["startTime"], span.get("duration")),
        tags(span.get("tags")),
        {**tags(process.get("tags")), "service.name": process.get("serviceName")},
        [(fields.pop("event", ""), fields) for fields in events],
    )


def _zipkin(span: Json) -> Iterator[SavedRecord]:
    yield _tagged_span(
        (span["traceId"], span["id"], span.get("parentId")),
        span.get("name"),
        (span.get("timestamp"), span.get("duration")),
        dict(span.get("tags") or {}),
        {"service.name": (span.get("localEndpoint") or dict[str, str]()).get("serviceName")},
        [_zipkin_event(annotation["value"]) for annotation in span.get("annotations") or ()],
    )


def _zipkin_event(text: str) -> tuple[str, Any]:
    """Python writes `{"name": {...}}`, Java the same without outer braces, the Collector `name|{...}|0`."""
    if is_map(whole := parse(text) or parse(f"{{{text}}}")) and len(whole) == 1:
        ((name, attributes),) = whole.items()
    else:
        name, _, rest = text.partition("|")
        attributes = parse(rest.rpartition("|")[0])
    return name, attributes if is_map(attributes) else {}


def _tagged_span(
    ids: tuple[Any, Any, Any],
    name: Any,
    microseconds: tuple[Any, Any],
    tags: Json,
    resource: Json,
    events: list[tuple[str, Any]],
) -> SavedRecord:
    """Jaeger and Zipkin keep a span's scope, status and trace state in tags, and its lists as JSON text."""
    start, duration = (int(each or 0) * 1000 for each in microseconds)
    scope = tags.pop("otel.scope.name", None) or tags.pop("otel.library.name", None)
    error = tags.pop("error", False)
    failed = tags.pop("otel.status_code", "") == "ERROR" or error not in (False, "false")
    message = tags.pop("otel.status_description", error if isinstance(error, str) and error != "true" else "")
    state = tags.pop("w3c.tracestate", "")
    tags |= {key: parse(value) or value for key, value in tags.items() if key.endswith(".finish_reasons")}
    fields = _span(ids, name, start, start + duration, tags, events)
    fields |= {"status": {"code": _ERROR, "message": message} if failed else None, "traceState": state}
    return SavedRecord(SPANS, {"attributes": _attributes(resource)}, {"name": scope}, fields)


def _console_span(span: Json) -> Iterator[SavedRecord]:
    context, status = span["context"], span.get("status") or dict[str, str]()
    fields = _span(
        (context["trace_id"], context["span_id"], span.get("parent_id")),
        span.get("name"),
        from_iso_time(span["start_time"]),
        from_iso_time(span.get("end_time")),
        span.get("attributes"),
        [(event["name"], event.get("attributes")) for event in span.get("events") or ()],
    )
    if status.get("status_code") == "ERROR":
        fields["status"] = {"code": _ERROR, "message": status.get("description")}
    yield _console_record(SPANS, span, fields)


def _console_log(log: Json) -> Iterator[SavedRecord]:
    fields = {
        "traceId": _hex(log.get("trace_id"), 32),
        "spanId": _hex(log.get("span_id"), 16),
        "timeUnixNano": from_iso_time(log.get("timestamp")),
        "observedTimeUnixNano": from_iso_time(log["observed_timestamp"]),
        "eventName": log.get("event_name"),
        "body": _any_value(log["body"]),
        "attributes": _attributes(log.get("attributes")),
    }
    yield _console_record(LOGS, log, fields)


def _console_record(nesting: Nesting, printed: Json, fields: Json) -> SavedRecord:
    resource: Json = printed.get("resource") or {}
    scope: Json = printed.get("instrumentation_scope") or {}
    attributes = _attributes(resource.get("attributes", resource))
    return SavedRecord(nesting, {"attributes": attributes}, {"name": scope.get("name")}, fields)


def _span(
    ids: tuple[Any, Any, Any], name: Any, start: int, end: int, attributes: Any, events: list[tuple[str, Any]]
) -> Json:
    """`ids` are those of the trace, the span and its parent."""
    return {
        **{key: _hex(given, digits) for (key, digits), given in zip(_ID_DIGITS.items(), ids, strict=True)},
        "name": name,
        "startTimeUnixNano": start,
        "endTimeUnixNano": end,
        "attributes": _attributes(attributes),
        "events": [{"name": event, "attributes": _attributes(fields)} for event, fields in events],
    }


def _hex(given: Any, digits: int) -> str:
    """An id as OTLP/JSON has it. Others drop leading zeros, add `0x`, or use protobuf's base64."""
    if not given:
        return ""
    if found := _HEX.fullmatch(given):
        return found[1].zfill(digits)
    if not (found := _BASE64_ID.fullmatch(given)):
        raise ValueError(f"an id must be {digits} hex digits, or base64")
    return base64.b64decode(found[1] + "==", b"-_").hex().zfill(digits)


def from_iso_time(iso: str | None) -> int:
    """Nanoseconds since 1970, or 0 for no time."""
    return (datetime.fromisoformat(iso) - _EPOCH) // timedelta(microseconds=1) * 1000 if iso else 0


def _attributes(values: Mapping[str, Any] | None) -> list[Json]:
    return [{"key": key, "value": _any_value(value)} for key, value in (values or {}).items()]


def _any_value(value: Any) -> Json | None:
    if value is None:
        return None
    if isinstance(value, str):
        return {"stringValue": value}
    if isinstance(value, int | float):
        return {_NUMBER_FIELDS[type(value)]: value}
    if is_map(value):
        return {"kvlistValue": {"values": _attributes(value)}}
    return {"arrayValue": {"values": [_any_value(item) or {} for item in value]}}


def _camel_case(value: Any) -> Any:
    """protobuf's JSON printer can be told to keep the fields' own names, such as `scope_spans`."""
    if is_map(value):
        return {
            re.sub(r"_(.)", lambda found: found[1].upper(), key): _camel_case(inner)
            for key, inner in value.items()
        }
    return [_camel_case(item) for item in value] if is_list(value) else value
