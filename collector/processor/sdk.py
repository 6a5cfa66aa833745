# pyright: reportPrivateUsage=false
"""All that the processor needs of the SDK's private side.

Up to 1.45 the SDK drops writes made while a span ends, and from 1.46 it allows them only in a private
hook. The span's own containers, which its exporters are about to read, are the same in both.
"""

import gc
from collections.abc import Sequence
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_ON, Sampler

from ...semconv.names import JUDGED


def attributes_of(span: ReadableSpan) -> dict[str, Any]:
    """The span's own dict. What is written there pushes out none of the user's attributes."""
    return cast(Any, span._attributes)._dict


def mark_judged(attributes: object) -> None:
    """On a log record's attributes."""
    cast(Any, attributes)._dict[JUDGED] = True


def events_of(span: ReadableSpan) -> Sequence[Event]:
    return cast(Any, span._events)._dq


def add_event(span: ReadableSpan, name: str, attributes: dict[str, Any]) -> bool:
    """False if the span is full, since adding would push out one of the user's events."""
    events = cast(Any, span._events)
    if len(events) == events._dq.maxlen:
        return False
    events.append(Event(name, attributes, span.end_time))
    return True


def sampler_of(span: ReadableSpan) -> Sampler | None:
    return getattr(span, "_sampler", None)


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

    provider = trace.get_tracer_provider()
    return cast(
        TracerProvider | None, provider if holds(provider) else next(filter(holds, gc.get_objects()), None)
    )
