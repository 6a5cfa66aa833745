"""Decisions as span events."""

from collections.abc import Sequence
from functools import cached_property

from opentelemetry import context, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from ...regulator import AnyDecision, DecisionUpdate, Update
from ...semconv.names import DECISION_EVENT, decision_attributes, decision_marks, strictest_marks
from . import sdk


class DecisionEvents:
    """Puts each decision where the application's own exporters will send it."""

    def __init__(self, processor: SpanProcessor, content: bool) -> None:
        self._processor, self.content = processor, content
        self._searched = False
        self.source: ReadableSpan | TracerProvider | None = None
        """Any of the application's spans, or its provider. Either leads to its resource and its exporters."""

    def resource(self) -> Resource:
        """The application's resource, or the SDK's default while no provider has the processor."""
        return source.resource if (source := self._find()) else self._unattached

    def emit(self, decision: AnyDecision, cause: ReadableSpan | None) -> None:
        """On the span that caused it if that is yet to be exported, else on a small child of that span."""
        attributes = decision_attributes(decision, self.content)
        if cause and sdk.add_event(cause, DECISION_EVENT, attributes):
            marked = sdk.attributes_of(cause)
            marked.update(strictest_marks(marked, decision))
            return
        ids = trace.SpanContext(int(decision.trace_id or "0", 16), int(decision.span_id or "0", 16), False)
        # A backend such as Phoenix files a span by its resource, so it must be the caller's.
        caller = cause or trace.get_current_span()
        source = caller if isinstance(caller, Span) and sdk.feeds(caller, self._processor) else self._find()
        if source:
            # Logfire drops any span that is made in the context in which it calls a processor.
            token = context.attach(Context())
            try:
                carrier = sdk.tracer_beside(source).start_span(
                    DECISION_EVENT,
                    trace.set_span_in_context(trace.NonRecordingSpan(ids), Context()),
                    attributes=decision_marks(decision, own_span=True),
                    links=[trace.Link(ids)] * ids.is_valid,
                )
                carrier.add_event(DECISION_EVENT, attributes)
                carrier.end()
            finally:
                context.detach(token)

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
