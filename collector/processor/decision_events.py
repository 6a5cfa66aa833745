"""Decisions as span events."""

from collections.abc import Sequence
from functools import cached_property

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor, TracerProvider

from ...regulator import AnyDecision, DecisionUpdate, Update
from ...semconv.names import DECISION_EVENT, decision_attributes
from . import sdk


class DecisionEvents:
    def __init__(self, processor: SpanProcessor, content: bool) -> None:
        self._processor, self.content = processor, content
        self._searched = False
        self._tracer: trace.Tracer | None = None
        self.source: ReadableSpan | TracerProvider | None = None
        """Any of the application's spans, or its provider. Either leads to its resource and its exporters."""

    def resource(self) -> Resource:
        return source.resource if (source := self._find()) else self._unattached

    def emit(self, decision: AnyDecision, cause: ReadableSpan | None) -> None:
        """On the span that caused it if that is yet to be exported, else on a small span linked to it."""
        attributes = decision_attributes(decision, self.content)
        if cause and sdk.add_event(cause, DECISION_EVENT, attributes):
            return
        if self._tracer is None and (source := self._find()):
            self._tracer = sdk.tracer_beside(source)
        if self._tracer:
            ids = trace.SpanContext(
                int(decision.trace_id or "0", 16), int(decision.span_id or "0", 16), False
            )
            carrier = self._tracer.start_span(
                DECISION_EVENT, Context(), links=[trace.Link(ids)] * ids.is_valid
            )
            carrier.add_event(DECISION_EVENT, attributes)
            carrier.end()

    @cached_property
    def _unattached(self) -> Resource:
        return Resource.create()

    def _find(self) -> ReadableSpan | TracerProvider | None:
        if not (self.source or self._searched):
            self.source, self._searched = sdk.provider_of(self._processor), True
        return self.source

    def on_updates(self, updates: Sequence[Update]) -> None:
        """Emit the decisions that no span in hand could take."""
        for update in updates:
            if type(update) is DecisionUpdate and not update.carried:
                self.emit(update.decision, None)
