# pyright: reportPrivateUsage=false
"""All that the processor needs of the SDK's private side.

Up to 1.45 the SDK drops writes made while a span ends, and from 1.46 it allows them only in a private
hook. The span's own containers, which its exporters are about to read, are the same in both.
"""

import gc
from collections.abc import Callable, Mapping
from copy import copy
from operator import attrgetter
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.attributes import BoundedAttributes
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler
from opentelemetry.sdk.util import BoundedList

from ...semconv import RawSpan
from ...semconv.messages.flattened import FLATTENING_KEY, FLATTENING_SCOPES
from ...semconv.names import JUDGED
from ...semconv.unread_usage import KeyFilter
from .open_spans import StartedSpan

_ERROR = trace.StatusCode.ERROR


attributes_of: Callable[[Any], dict[str, Any]] = attrgetter("_attributes._dict")
"""A span's own dict. What is written there pushes out none of the user's attributes."""
resource_of: Callable[[Any], Resource] = attrgetter("_resource")


class _RememberedAttributes(BoundedAttributes):
    """Drops what the SDK's own class drops, but remembers it until we have read the span.

    Where each message takes several attributes, 15 tool calls fill a span before its usage is set.
    """

    given: dict[object, Any]

    def __setitem__(self, key: str, value: Any) -> None:
        BoundedAttributes.__setitem__(self, key, value)
        self.given[key] = value

    def _set_items(self, attributes: Mapping[str, Any]) -> None:
        BoundedAttributes._set_items(self, attributes)
        self.given.update(attributes)


def mark_judged(attributes: object) -> None:
    """Mark a log record's attributes, so that a sidecar does not emit its decisions again."""
    cast(Any, attributes)._dict[JUDGED] = True


def started_span(span: Any) -> StartedSpan:
    """What must be remembered of a span while it is open."""
    # A `SpanContext` is a tuple that starts with the trace id and the span id.
    ids, parent, held = span._context, span._parent, span._attributes
    scope = span._instrumentation_scope._name if span._instrumentation_scope else ""
    if FLATTENING_KEY in held._dict or scope.startswith(FLATTENING_SCOPES):
        held.given, held.__class__ = held._dict.copy(), _RememberedAttributes
    return StartedSpan(ids[0], ids[1], parent[1] if parent else 0, span._start_time, scope, held._dict)


def in_sdk_form(span: ReadableSpan, started: StartedSpan | None) -> ReadableSpan:
    """The span itself, or what to read in place of a copy that a wrapping processor has made of it.

    Logfire hands on copies. They hold plain maps and lists, and may have lost their session to scrubbing.
    """
    if (
        type(span._attributes) in (BoundedAttributes, _RememberedAttributes)
        and type(span._events) is BoundedList
    ):
        return span
    if started and started.span:
        return started.span
    stand_in: Any = copy(span)
    stand_in._attributes = BoundedAttributes(attributes=span.attributes)
    stand_in._events = cast(Any, BoundedList).from_seq(None, span.events)
    return stand_in


def ending(span: Any, keys: KeyFilter) -> tuple[int, bool]:
    """A span's id, and whether it has no event and none of the attributes that we read."""
    held = span._attributes
    plain = keys.known_plain.issuperset(held._dict) or keys.is_plain(held._dict)
    return span._context[1], plain and not (span._events._dq or held.dropped)


def raw_span(span: Any, resource: dict[str, Any]) -> RawSpan:
    """An ended span in the form that the reader takes. Its attributes are not copied."""
    ids, parent, status, scope = span._context, span._parent, span._status, span._instrumentation_scope
    events, held = span._events._dq, span._attributes
    attributes, dropped = held._dict, held.dropped
    if type(held) is _RememberedAttributes:
        if dropped:
            valid = {key: value for key, value in held.given.items() if isinstance(key, str)}
            attributes, dropped = valid | attributes, 0
        held.given = {}
    return RawSpan(
        ids[0].to_bytes(16).hex(),
        ids[1].to_bytes(8).hex(),
        parent[1].to_bytes(8).hex() if parent else "",
        span._name,
        span._start_time,
        span._end_time,
        attributes,
        resource,
        scope._name if scope else "",
        [(event.name, event.attributes or {}) for event in events] if events else (),
        status._status_code is _ERROR,
        status._description or "",
        "",
        dropped,
        events[-1].timestamp if events else 0,
    )


def add_event(span: Any, name: str, attributes: dict[str, Any]) -> bool:
    """False if the span will not be exported, or if the event would push out one of the user's."""
    events = span._events
    if not span._context.trace_flags.sampled or len(events) == events._dq.maxlen:
        return False
    events.append(Event(name, attributes, span.end_time))
    return True


def sampler_of(span: ReadableSpan) -> Sampler | None:
    return getattr(span, "_sampler", None)


def feeds(span: Any, processor: SpanProcessor) -> bool:
    """Whether the span's provider has this processor."""
    return processor in getattr(span._span_processor, "_span_processors", ())


def without_content(span: ReadableSpan) -> ReadableSpan:
    """A span with the same resource and exporters, which is safe to keep since it holds no prompt."""
    blank: Any = ReadableSpan("", resource=span.resource)
    blank._span_processor = getattr(span, "_span_processor", None)
    return blank


def tracer_beside(span: ReadableSpan | TracerProvider) -> trace.Tracer:
    """A tracer whose spans are always sampled and go to the same exporters."""
    name = "_active_span_processor" if isinstance(span, TracerProvider) else "_span_processor"
    if (processors := getattr(span, name, None)) is None:
        return trace.get_tracer("spanbrake")
    provider = TracerProvider(
        ALWAYS_ON, span.resource, shutdown_on_exit=False, active_span_processor=processors
    )
    return provider.get_tracer("spanbrake")


def provider_of(processor: SpanProcessor) -> TracerProvider | None:
    """The provider that holds a processor. The SDK does not say, so one that is not global is sought."""

    def holds(found: object) -> bool:
        return issubclass(type(found), TracerProvider) and processor in getattr(
            getattr(found, "_active_span_processor", None), "_span_processors", ()
        )

    found: Any = trace.get_tracer_provider()
    if holds(found):
        return found
    kinds = [TracerProvider]
    for kind in kinds:
        kinds += kind.__subclasses__()
    # A list of all objects would hold the tuples that other threads are building, which then raise an error.
    return next(filter(holds, gc.get_referrers(*kinds)), None)
