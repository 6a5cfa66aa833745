"""The drop-in span processor."""

import atexit
import logging
import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeVar

from msgspec.structs import replace
from opentelemetry import metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from ...regulator import (
    AnyDecision,
    CallRequest,
    Config,
    ConfigSource,
    Continue,
    Regulator,
    StoreError,
)
from ...regulator.config.watch import WatchedFile
from ...regulator.engine import JournaledRegulator
from ...regulator.owner_keys import FALLBACK_SESSION, SESSION, USER, resolved
from ...regulator.runtime import log_once
from ...regulator.stores import open_store
from ...semconv import RawLog, Reader, names, reader_for
from ...semconv.dialects.dialect import OPERATION
from ...semconv.dialects.openlit import NAME_ONLY_SCOPES, model_in_name
from ...semconv.metrics import INTERNAL_ERRORS, STORE_ERRORS
from ..config import load_whole_config
from ..decision_log import DecisionLog
from ..metrics import Metrics
from . import sdk
from .decision_events import DecisionEvents
from .default_store import open_default, service_name
from .ingest import SpanIngest
from .open_spans import MODEL_CALLS, OpenSpans, StartedSpan
from .unended_calls import UnendedCalls

T = TypeVar("T")
_log = logging.getLogger("spanbrake")
_STAMPS = ((names.STAMP_SESSION, SESSION), (names.STAMP_USER, USER))


class RegulatorSpanProcessor(SpanProcessor):
    """Counts and judges GenAI spans as they end, and adds their cost and any decision to them.

    A bad `config` or `store` raises here. After that, nothing is raised into the application.
    With `stamp`, every span gets the session and user of its ancestors, for a sidecar to read at once.
    """

    automatic: ClassVar["RegulatorSpanProcessor | None"] = None
    """The one that `opentelemetry-instrument` installed. It gives way to one that the program makes."""
    on_replaced: Callable[["RegulatorSpanProcessor"], None] | None = None
    """Called on the automatic one with the one that it gives way to."""

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        stamp: bool = False,
    ) -> None:
        source = os.environ.get("SPANBRAKE_CONFIG") or None if config is None else config
        watched = WatchedFile(source, load_whole_config) if isinstance(source, str | os.PathLike) else None
        config = load_whole_config(source)
        url = store or os.environ.get("SPANBRAKE_STORE") or config.store
        # Otherwise LiteLLM's `otel` callback writes each call over the last, on the application's own span.
        os.environ.setdefault("USE_OTEL_LITELLM_REQUEST_SPAN", "true")
        self._stamp, self._watches = stamp, watched is not None
        self._hooked = self._closed = self._started = False
        self._service = ""
        self._open_spans = open_spans = OpenSpans(reader_for(config))
        self._events = events = DecisionEvents(self, config.content.emit)
        # The default ledger is named after the service, which is not known until we join a provider.
        opener = partial(open_store, url) if url else lambda: open_default(events.resource())
        # Only a store that is named can be another application's, with budgets to go by.
        self._engine = engine = JournaledRegulator(
            None if url and source is None else config,
            opener,
            on_error=self._contain,
            prepare=self._prepare,
            find_service=self._find_service,
        )
        engine.watched_config = watched
        engine.subscribe_to_batches(events.on_updates)
        engine.on_reconfigure(self._reconfigure)
        self._decision_log = DecisionLog(config.decision_log, engine) if config.decision_log else None
        self._metrics = Metrics(engine)
        self._ingest = SpanIngest(open_spans, engine, self._metrics, events)
        self._unended = UnendedCalls(self._ingest, self._submit)
        self._metrics.publish(meter_provider or metrics.get_meter_provider())
        if url:
            engine.open()
        atexit.register(_call_if_alive, weakref.WeakMethod(self.force_flush))
        if automatic := RegulatorSpanProcessor.automatic:
            RegulatorSpanProcessor.automatic = None
            if automatic.on_replaced:
                automatic.on_replaced(self)
            automatic.shutdown()

    @property
    def regulator(self) -> Regulator:
        """The engine, for session records, budgets, subscriptions and feedback."""
        return self._engine

    def decide(self, session: str, *, user: str = "") -> AnyDecision:
        """The decision that stands for a session. A trace that names none goes by its id in hex."""
        try:
            self._engine.notice_config()
            self._safely(self._ingest.ancestors, trace.get_current_span().get_span_context().span_id)
            return self._engine.decide(session, user=user)
        except Exception as error:
            self._contain(error)
            return Continue(session=session)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        """Called by the SDK on the application's thread. It never blocks."""
        try:
            self._open_spans.add(started := sdk.started_span(span))
            if not (self._hooked or sdk.feeds(span, self)):
                started.span = span
            elif (started.attributes and started.attributes.get(OPERATION) in MODEL_CALLS) or (
                started.scope in NAME_ONLY_SCOPES and model_in_name(span.name)
            ):
                self._unended.watch(span, started)
            if not self._started:
                # The price list loads while the first call waits for its model, not when that call ends.
                self._started = True
                self._engine.prices.preload()
                self._service = service_name(sdk.resource_of(span))
        except Exception as error:
            self._contain(error)

    def on_end(self, span: ReadableSpan) -> None:
        """Called by the SDK on the application's thread. It writes the journal, and waits for no store."""
        # A processor that wraps this one may not pass on the SDK's private hook.
        if self._hooked:
            return
        try:
            own = sdk.in_sdk_form(span, self._open_spans.find(span.context.span_id if span.context else 0))
            # An exporter may be reading a copy that shares the span's attributes, so nothing is written.
            self._on_ending(own, hooked=False, exported=own is not span)
        except Exception as error:
            self._contain(error)

    def _on_ending(self, span: ReadableSpan, hooked: bool = True, exported: bool = False) -> None:
        self._hooked, open_spans, thread = hooked, self._open_spans, self._engine.thread
        try:
            if self._watches:
                self._engine.notice_config()
            span_id, plain = sdk.ending(span, open_spans.reader.span_filter)
            if started := open_spans.find(span_id):
                started.watcher = None
            if (not plain or not started or started.reported) and not self._closed:
                if thread.busy:
                    self._postpone(span, started)
                else:
                    thread.busy = True
                    try:
                        self._ingest.span(span, started, exported=exported)
                    finally:
                        thread.busy = False
            if started:
                started.attributes = started.last_read = started.span = None
                if self._stamp and not exported:
                    sdk.attributes_of(span).update(_stamps(open_spans.names(started), started.names or {}))
            if self._unended.waiting:
                self._unended.count_abandoned()
        except Exception as error:
            self._contain(error)

    def take_log(self, read: Callable[[Reader], RawLog | None]) -> None:
        """Count the log record that `read` gives, if any. `RegulatorLogProcessor` calls this."""
        try:
            self._engine.notice_config()
            if record := read(self._open_spans.reader):
                self._safely(self._ingest.log, record)
        except Exception as error:
            self._contain(error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        """Wait until all ended spans are in the store. False if they are only in the journal."""
        if self._engine.thread.busy:
            return False  # A signal handler has interrupted the regulator, whose locks this thread holds.
        try:
            if not self._closed:
                self._unended.count_abandoned(thorough=True)
                self._engine.worker.call(self._engine.flush, timeout_millis / 1000)
                self._metrics.flush()
        except Exception as error:
            self._contain(error)
            return False
        return True

    def shutdown(self) -> None:
        """Commit what waits, and count no more spans."""
        if self._closed:
            return
        if self._engine.thread.busy:
            self._engine.worker.submit(self.shutdown)
            return
        if not self.force_flush():
            _log.warning(
                "The store could not be reached at shutdown, so the latest spend waits in the journal"
            )
        self._closed, self._engine.watched_config = True, None
        self._metrics.close()
        try:
            if self._decision_log:
                self._decision_log.close()
            self._engine.close()
        except Exception as error:
            self._contain(error)

    def _postpone(self, span: ReadableSpan, started: StartedSpan | None) -> None:
        """The garbage collector ended this span while the thread was inside the regulator."""
        if started:
            started.reported = True
        self._safely(partial(self._ingest.span, started=started, exported=True), span)

    def _safely(self, work: Callable[[T], None], given: T) -> None:
        """Do work that takes the regulator's locks: now, or on its worker if this thread may hold one."""
        if self._engine.thread.busy:
            self._submit(partial(work, given))
        elif not self._closed:
            self._engine.thread.run(partial(work, given))

    def _submit(self, work: Callable[[], None]) -> None:
        """Do work that takes the regulator's locks on its worker. Safe in a finaliser."""
        if not self._closed:
            self._engine.worker.submit(partial(self._engine.thread.run, work))

    def _reconfigure(self, config: Config) -> None:
        self._open_spans.reread_with(reader_for(config))
        self._events.content = config.content.emit

    def _prepare(self, request: CallRequest) -> CallRequest:
        """Before a `check`, the ledger must know what the open spans name."""
        if request.reservation:
            self._unended.note_guarded_call()
        if request.span_id:
            self._safely(self._ingest.ancestors, int(request.span_id, 16))
        if request.service:
            return request
        return replace(request, service=str(self._events.resource().attributes.get("service.name", "")))

    def _find_service(self, search: bool) -> str:
        if search and not self._started and (provider := sdk.provider_of(self)):
            self._service = service_name(provider.resource)
        return self._service

    def _contain(self, error: Exception) -> None:
        kind = type(error).__name__
        if isinstance(error, StoreError | TimeoutError):
            self._metrics.count(STORE_ERRORS)
            cause = str(error) or "it did not answer in time"
            log_once(kind, logging.WARNING, "The store failed: %s. Spend waits in the journal.", cause)
        else:
            self._metrics.count(INTERNAL_ERRORS)
            message = "spanbrake failed with %s; the application's spans are unharmed"
            log_once(kind, logging.ERROR, message, kind, error=error)


def _stamps(known: dict[str, str], own: dict[str, str]) -> dict[str, str]:
    """What to write on a span for which all that is `known` is named, and which names its `own` itself."""
    named = resolved(known)
    stamps = {key: named[name] for key, name in _STAMPS if name in named}
    if SESSION not in known and known.get(FALLBACK_SESSION) != own.get(FALLBACK_SESSION):
        # A sidecar may yet hear of a session that another process names.
        stamps[FALLBACK_SESSION] = known[FALLBACK_SESSION]
    return stamps


def _call_if_alive(method: weakref.WeakMethod[Callable[[], bool]]) -> None:
    if call := method():
        call()
