"""The drop-in span processor."""

import atexit
import logging
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from msgspec.structs import replace
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor, TracerProvider

from ...regulator import (
    AnyDecision,
    CallRequest,
    ConfigSource,
    Continue,
    DecisionUpdate,
    Observation,
    Regulator,
    StoreError,
    Update,
    load_config,
)
from ...regulator.events import SESSION, USER
from ...regulator.inline import InlineRegulator
from ...regulator.money import PICO
from ...regulator.stores import open_store
from ...semconv import RawLog, RawSpan, Reader, names
from ...semconv.metrics import DROPPED, GAPS, INTERNAL_ERRORS, STORE_ERRORS
from ..decision_log import DecisionLog
from ..metrics import Metrics
from . import sdk
from .ancestry import UNREPORTED, Ancestry, Kin
from .default_store import open_default
from .sampler import hides_spans

_log = logging.getLogger("spanbrake")
_MAX_LOGS = 1024
_ERROR = trace.StatusCode.ERROR


class RegulatorSpanProcessor(SpanProcessor):
    """Counts and judges GenAI spans as they end, and adds their cost and any decision to them.

    A bad `config` or `store` raises here. After that, nothing is raised into the application.
    With `stamp`, every span gets the session and user of its ancestors, for a sidecar to read at once.
    """

    automatic: ClassVar["RegulatorSpanProcessor | None"] = None
    """The one that `opentelemetry-instrument` installed. It gives way to one that the program makes."""

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        stamp: bool = False,
    ) -> None:
        config = load_config(os.environ.get("SPANBRAKE_CONFIG") or None if config is None else config)
        store = store or os.environ.get("SPANBRAKE_STORE") or config.store
        self._reader = Reader(config.identity.session, config.identity.user, config.attributes)
        self._ancestry = Ancestry(self._reader)
        self._stamp, self._content = stamp, config.content.emit
        self._source: ReadableSpan | TracerProvider | None = None
        self._tracer: trace.Tracer | None = None
        self._resource: tuple[Resource | None, dict[str, Any], bool] = (None, {}, False)
        self._logged: set[str] = set()
        self._hooked = self._closed = False
        self._markers = self._reader.markers
        opened = open_store(store) if store else lambda: open_default(self._find_resource())
        self._engine = InlineRegulator(config, opened, on_error=self._contain, prepare=self._prepare)
        self._engine.subscribe(self._carry)
        self._decision_log = DecisionLog(config.decision_log, self._engine) if config.decision_log else None
        self._metrics = Metrics(self._engine)
        self._metrics.publish(meter_provider or metrics.get_meter_provider())
        atexit.register(_call_if_alive, weakref.WeakMethod(self.force_flush))
        if automatic := RegulatorSpanProcessor.automatic:
            RegulatorSpanProcessor.automatic = None
            automatic.shutdown()

    @property
    def regulator(self) -> Regulator:
        """The engine, for session records, budgets, subscriptions and feedback."""
        return self._engine

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """The decision that stands for a session. A trace that names none goes by its id in hex."""
        try:
            if not self._closed:
                self._report_ancestors(trace.get_current_span().get_span_context().span_id)
            return self._engine.decide(str(session), user=user)
        except Exception as error:
            self._contain(error)
            return Continue(session=session)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            self._ancestry.started(span, parent_context)
        except Exception as error:
            self._contain(error)

    def _on_ending(self, span: Span) -> None:
        self._hooked = True
        self._end(span)

    def on_end(self, span: ReadableSpan) -> None:
        # A processor that wraps this one may not pass on the SDK's private hook.
        if not self._hooked:
            self._end(span)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        if self._closed:
            return True
        try:
            self._engine.flush_within(timeout_millis / 1000)
            self._metrics.flush()
        except Exception as error:
            self._contain(error)
            return False
        return True

    def shutdown(self) -> None:
        if self._closed:
            return
        if not self.force_flush():
            _log.error("The store could not be reached at shutdown, so the latest spend is not recorded")
        self._closed = True
        self._metrics.close()
        try:
            if self._decision_log:
                self._decision_log.close()
            self._engine.close()
        except Exception as error:
            self._contain(error)

    def take_log(self, read: Callable[[Reader], RawLog | None]) -> None:
        """For `RegulatorLogProcessor`. The records of an open span are read together when it ends."""
        try:
            if self._closed or (record := read(self._reader)) is None:
                return
            kin = self._ancestry.find(int(record.span_id, 16)) if record.span_id else None
            if kin and _is_call(kin):
                kin.logs = logs = kin.logs or []
                if len(logs) < _MAX_LOGS:
                    logs.append(record)
                    return
            self._ingest(self._ancestry.news(kin) + self._reader.logs([record]), None)
        except Exception as error:
            self._contain(error)

    def _end(self, span: ReadableSpan) -> None:
        try:
            kin: Kin | None = getattr(span, "_spanbrake", None)
            if kin is None and span.context:
                kin = self._ancestry.find(span.context.span_id)
            attributes = sdk.attributes_of(span)
            wanted = kin is None or kin.reported != UNREPORTED or sdk.events_of(span)
            if (wanted or not self._markers.isdisjoint(attributes)) and not self._closed:
                self._judge(span, kin, attributes)
            if kin:
                kin.attributes = None
                if self._stamp:
                    known = self._ancestry.inherited(kin)
                    stamps = ((names.STAMP_SESSION, SESSION), (names.STAMP_USER, USER))
                    attributes.update((key, known[name]) for key, name in stamps if name in known)
        except Exception as error:
            self._contain(error)

    def _judge(self, span: ReadableSpan, kin: Kin | None, attributes: dict[str, Any]) -> None:
        if span.resource is not self._resource[0]:
            self._meet(span)
        _, resource, sampled = self._resource
        seen = self._reader.span(_raw(span, attributes, resource))
        batch, above_a_call = [seen], kin is not None and kin.reported != UNREPORTED
        if kin:
            if kin.logs:
                batch += self._reader.logs(kin.logs)
            if not (seen.cost or seen.events or seen.names or kin.logs or above_a_call):
                return
            kin.reported, kin.names, kin.logs = 0, seen.names, None
            if kin.parent and (news := self._ancestry.news(kin.parent)):
                batch = news + batch
        if seen.cost or seen.events or (seen.names and above_a_call):
            attributes[names.JUDGED] = True
        if sampled and (seen.cost or seen.events):
            self._metrics.count(GAPS, gap="sampled")
        if (pico := self._ingest(batch, span, seen)) is not None:
            attributes[names.COST] = pico / PICO

    def _ingest(
        self, batch: list[Observation], span: ReadableSpan | None, own: Observation | None = None
    ) -> int | None:
        """Returns the cost to show on `span`, whose observation is `own`."""
        self._metrics.saw(batch)
        try:
            verdicts = self._engine.ingest(batch)
        except StoreError:
            self._metrics.count(DROPPED, len(batch))
            raise
        pico = None
        for seen, verdict in zip(batch, verdicts, strict=True):
            if seen is own:
                pico = verdict.pico
            for decision in verdict.decisions:
                if seen is own or seen.source != "span":
                    self._emit(decision, span if own and decision.span_id == own.span_id else None)
        return pico

    def _emit(self, decision: AnyDecision, cause: ReadableSpan | None) -> None:
        attributes = names.decision_attributes(decision, self._content)
        ids = cause.context if cause else None
        if (
            cause
            and ids
            and ids.trace_flags.sampled
            and sdk.add_event(cause, names.DECISION_EVENT, attributes)
        ):
            return
        if self._tracer is None and (source := self._source or sdk.provider_of(self)):
            self._tracer = sdk.tracer_beside(source)
        if self._tracer:
            ids = trace.SpanContext(
                int(decision.trace_id or "0", 16), int(decision.span_id or "0", 16), False
            )
            links = [trace.Link(ids)] if ids.is_valid else []
            carrier = self._tracer.start_span(names.DECISION_EVENT, Context(), links=links)
            carrier.add_event(names.DECISION_EVENT, attributes)
            carrier.end()

    def _carry(self, update: Update) -> None:
        if type(update) is DecisionUpdate and not update.carried:
            self._emit(update.decision, None)

    def _meet(self, span: ReadableSpan) -> None:
        sampler = sdk.sampler_of(span)
        sampled = sampler is not None and hides_spans(sampler)
        self._source, self._resource = (
            self._source or span,
            (span.resource, dict(span.resource.attributes), sampled),
        )
        if sampled and "sampled" not in self._logged:
            self._logged.add("sampled")
            _log.warning(
                "The sampler drops spans before spanbrake sees them, so spend is undercounted. "
                "Wrap it in spanbrake.collector.RecordAllSampler, which exports no more than it does."
            )

    def _find_resource(self) -> Resource:
        self._source = self._source or sdk.provider_of(self)
        return self._source.resource if self._source else Resource.create()

    def _prepare(self, request: CallRequest) -> CallRequest:
        """Before a `check`, the ledger must know what the open spans name."""
        if request.span_id:
            self._report_ancestors(int(request.span_id, 16))
        if request.service or not (self._source or self._engine.config.budgets):
            return request
        return replace(request, service=str(self._find_resource().attributes.get("service.name", "")))

    def _report_ancestors(self, span_id: int) -> None:
        if news := self._ancestry.news(self._ancestry.find(span_id)):
            self._ingest(news, None)

    def _contain(self, error: Exception) -> None:
        store = isinstance(error, StoreError)
        self._metrics.count(STORE_ERRORS if store else INTERNAL_ERRORS)
        if (kind := type(error).__name__) not in self._logged:
            self._logged.add(kind)
            if store:
                _log.warning("The store failed: %s. Spend waits in memory and is retried.", error)
            else:
                _log.error(
                    "spanbrake failed with %s; the application's spans are unharmed", kind, exc_info=error
                )


def _is_call(kin: Kin) -> bool:
    """An agent's or a request's span may stay open for long, and its records should not wait for it."""
    operation = (kin.attributes or {}).get("gen_ai.operation.name")
    return operation in ("chat", "text_completion", "generate_content")


def _raw(span: ReadableSpan, attributes: dict[str, Any], resource: dict[str, Any]) -> RawSpan:
    ids, parent, status, scope = span.context, span.parent, span.status, span.instrumentation_scope
    events: Sequence[Any] = sdk.events_of(span)
    return RawSpan(
        f"{ids.trace_id:032x}" if ids else "",
        f"{ids.span_id:016x}" if ids else "",
        f"{parent.span_id:016x}" if parent else "",
        span.name,
        span.start_time or 0,
        span.end_time or 0,
        attributes,
        resource,
        scope.name if scope else "",
        [(event.name, event.attributes or {}) for event in events] if events else (),
        status.status_code is _ERROR,
        status.description or "",
        parent is not None and parent.is_remote,
    )


def _call_if_alive(method: weakref.WeakMethod[Callable[[], bool]]) -> None:
    if call := method():
        call()
