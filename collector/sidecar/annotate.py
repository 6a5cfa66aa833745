"""What the sidecar adds to the spans that it forwards: their cost, and the events of decisions."""

from collections.abc import Mapping
from typing import Any, cast

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span
from xxhash import xxh3_128_digest

from ...regulator import Decision, Observation
from ...regulator.money import PICO
from ...semconv import names
from ..caller_resources import caller_resources

_SAMPLED = 1


class Annotations:
    """What is added to one request. It depends on the verdicts alone, so a resend gets the same."""

    def __init__(self, *, content: bool) -> None:
        self._content = content
        self.changed = False
        """Whether any span of the request was added to."""
        self.linked = ExportTraceServiceRequest()
        """A small span for each decision whose own span is not in the request."""

    def add_cost(self, span: Span, pico: int) -> None:
        cost = span.attributes.add()
        cost.key, cost.value.double_value = names.COST, pico / PICO
        self.changed = True

    def add_decision(self, span: Span, observation: Observation, decision: Decision) -> None:
        """Put the event on `span` if that caused the decision, else on a linked span."""
        if decision.span_id == observation.span_id:
            attributes = names.decision_attributes(decision, self._content)
            _add_event(span, decision.time or observation.end, attributes)
            _mark(span, decision)
            self.changed = True
        else:
            self.link(decision, observation.service)

    def link(self, decision: Decision, service: str) -> None:
        """Add a small span that carries the decision's event. A resend gives it the same ids."""
        cause = (decision.session, decision.trace_id, decision.span_id, decision.time)
        digest = xxh3_128_digest(
            repr((*cause, decision.kind, decision.reason, sorted(decision.evidence.items()))).encode()
        )
        trace_id, cause_id = _id(decision.trace_id, 16), _id(decision.span_id, 8)
        group = self.linked.resource_spans.add()
        for key, value in sorted(caller_resources.find(decision.trace_id, service).items()):
            group.resource.attributes.add(key=key, value=_any_value(value))
        span = group.scope_spans.add(scope={"name": "spanbrake"}).spans.add(
            trace_id=trace_id or digest,
            span_id=digest[:8],
            name=names.DECISION_EVENT,
            kind=Span.SPAN_KIND_INTERNAL,
            flags=_SAMPLED,
            start_time_unix_nano=decision.time,
            end_time_unix_nano=decision.time,
        )
        for key, value in names.decision_marks(decision, own_span=True).items():
            span.attributes.add(key=key, value={"string_value": value})
        if trace_id and cause_id:
            span.parent_span_id = cause_id
            span.links.add(trace_id=trace_id, span_id=cause_id)
        _add_event(span, decision.time, names.decision_attributes(decision, self._content))


def _mark(span: Span, decision: Decision) -> None:
    present = {each.key: each for each in span.attributes}
    texts = {key: each.value.string_value for key, each in present.items()}
    for key, value in names.strictest_marks(texts, decision).items():
        (present[key] if key in present else span.attributes.add(key=key)).value.string_value = value


def _add_event(span: Span, time: int, attributes: Mapping[str, Any]) -> None:
    event = span.events.add(name=names.DECISION_EVENT, time_unix_nano=time)
    # Sorted, because a store need not give a resent span's evidence back in its first order.
    for key in sorted(attributes):
        event.attributes.add(key=key, value=_any_value(attributes[key]))


def _any_value(value: object) -> dict[str, Any]:
    match value:
        case bool():
            return {"bool_value": value}
        case int() if abs(value) < 2**63:
            return {"int_value": value}
        case float():
            return {"double_value": value}
        case list() | tuple():
            return {"array_value": {"values": [_any_value(item) for item in cast(list[object], value)]}}
        case _:
            return {"string_value": str(value)}


def _id(text: str, size: int) -> bytes:
    """A backend may reject a whole request over one bad id."""
    return bytes.fromhex(text) if len(text) == 2 * size else b""
