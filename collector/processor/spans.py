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

from ...regulator import AnyDecision, CallRequest, ConfigSource, Continue, Regulator, StoreError
from ...regulator.events import SESSION, USER
from ...regulator.inline import InlineRegulator
from ...regulator.stores import open_store
from ...semconv import RawLog, Reader, names
from ...semconv.metrics import INTERNAL_ERRORS, STORE_ERRORS
from ..config import load_whole_config
from ..decision_log import DecisionLog
from ..metrics import Metrics
from . import sdk
from .ancestry import Ancestry, Kin
from .default_store import open_default
from .emitter import Emitter
from .feed import Feed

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

    def __init__(
        self,
        config: ConfigSource = None,
        store: str | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        *,
        stamp: bool = False,
    ) -> None:
        config = load_whole_config(os.environ.get("SPANBRAKE_CONFIG") or None if config is None else config)
        url = store or os.environ.get("SPANBRAKE_STORE") or config.store
        self._stamp = stamp
        self._logged: set[str] = set()
        self._hooked = self._closed = False
        self._reader = reader = Reader(config.identity.session, config.identity.user, config.attributes)
        self._ancestry = Ancestry(reader)
        self._emitter = emitter = Emitter(self, config.content.emit)
        # The default ledger is named after the service, which is not known until we join a provider.
        opener = partial(open_store, url) if url else lambda: open_default(emitter.resource())
        self._engine = engine = InlineRegulator(config, opener, on_error=self._contain, prepare=self._prepare)
        if url:
            engine.open()
        engine.subscribe(emitter.hear)
        self._decision_log = DecisionLog(config.decision_log, engine) if config.decision_log else None
        self._metrics = Metrics(engine)
        self._feed = Feed(reader, self._ancestry, engine, self._metrics, emitter)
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
            self._safely(self._feed.ancestors, trace.get_current_span().get_span_context().span_id)
            return self._engine.decide(str(session), user=user)
        except Exception as error:
            self._contain(error)
            return Continue(session=session)

    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        try:
            self._ancestry.started(span)
        except Exception as error:
            self._contain(error)

    def _on_ending(self, span: ReadableSpan) -> None:
        self._hooked = True
        self._end(span)

    def on_end(self, span: ReadableSpan) -> None:
        # A processor that wraps this one may not pass on the SDK's private hook.
        if not self._hooked:
            self._end(span)

    def _end(self, span: ReadableSpan) -> None:
        try:
            span_id, plain = sdk.ending(span, self._reader.markers)
            kin = self._ancestry.find(span_id)
            if not kin or kin.reported or not plain:
                self._take(span, kin)
            if kin:
                kin.attributes = None
                if self._stamp:
                    known = self._ancestry.inherited(kin)
                    sdk.attributes_of(span).update(
                        (key, known[name]) for key, name in _STAMPS if name in known
                    )
        except Exception as error:
            self._contain(error)

    def take_log(self, read: Callable[[Reader], RawLog | None]) -> None:
        """For `RegulatorLogProcessor`."""
        try:
            if record := read(self._reader):
                self._safely(self._feed.log, record)
        except Exception as error:
            self._contain(error)

    def force_flush(self, timeout_millis: int = 30000) -> bool:
        try:
            if not self._closed:
                self._engine.worker.ask(self._engine.flush, timeout_millis / 1000)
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

    def _take(self, span: ReadableSpan, kin: Kin | None) -> None:
        inside = self._engine.worker.inside
        if self._closed:
            return
        if inside.depth:
            if kin:
                kin.reported = True
            self._engine.worker.postpone(partial(self._feed.span, span, kin, gone=True))
            return
        with inside:
            self._feed.span(span, kin)

    def _safely(self, work: Callable[[T], None], given: T) -> None:
        worker = self._engine.worker
        if worker.inside.depth:
            worker.postpone(partial(work, given))
        elif not self._closed:
            with worker.inside:
                work(given)

    def _prepare(self, request: CallRequest) -> CallRequest:
        """Before a `check`, the ledger must know what the open spans name."""
        if request.span_id:
            self._safely(self._feed.ancestors, int(request.span_id, 16))
        service = request.service or str(self._emitter.resource().attributes.get("service.name", ""))
        return replace(request, service=service)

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


def _call_if_alive(method: weakref.WeakMethod[Callable[[], bool]]) -> None:
    if call := method():
        call()
