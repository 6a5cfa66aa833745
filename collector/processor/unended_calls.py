"""Model calls whose spans are never ended, and so are never exported.

Some instrumentors drop the span of a cancelled call. OpenLIT's handler for LangChain abandons the span of an
async call: it fills the span in, fails just before it would end it, and keeps it for ever.
"""

import logging
import os
import time
import weakref
from collections import deque
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Final, NamedTuple

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Span

from ...regulator.events import QUICKEST_REPLY, SECOND
from ...regulator.runtime import log_once
from ...semconv import RawSpan
from ...semconv.dialects.openlit import is_langchain_stream
from ...semconv.raw import derived_ids
from ...semconv.values import number
from . import sdk
from .ingest import SpanIngest
from .open_spans import StartedSpan

_ABANDONING_SCOPE: Final = "openlit.instrumentation.langchain"
_LAST_COUNT: Final = "gen_ai.usage.cache_creation.input_tokens"
_MAX_WAITING: Final = 10_000
_MAX_PASSED_OVER: Final = 32


class _Call(NamedTuple):
    started: StartedSpan
    name: str
    resource: Resource
    process: int


class UnendedCalls:
    """Watches the spans of open model calls. `submit` runs work on another thread."""

    def __init__(self, ingest: SpanIngest, submit: Callable[[Callable[[], None]], None]) -> None:
        self._ingest, self._submit = ingest, submit
        self._latest = ContextVar[StartedSpan | None]("spanbrake latest call", default=None)
        self._last_guarded = 0
        self.waiting = deque[_Call]()
        """The open calls whose spans may be abandoned. The first has gone longest without being looked at."""

    def watch(self, span: Span, started: StartedSpan) -> None:
        """Take a model call's span that has just begun."""
        call = _Call(started, span.name, sdk.resource_of(span), os.getpid())
        started.watcher = weakref.ref(span, partial(self._count, call))
        self._latest.set(started)
        if started.scope == _ABANDONING_SCOPE:
            self.count_abandoned()
            if len(self.waiting) < _MAX_WAITING:
                self.waiting.append(call)
            else:
                message = "Over %d of OpenLIT's LangChain calls are open, so some may not be counted"
                log_once(_ABANDONING_SCOPE, logging.WARNING, message, _MAX_WAITING)

    def note_guarded_call(self) -> None:
        """An instrumentor may not make its span current, so the guard's call is known by coming next."""
        if started := self._latest.get():
            started.guarded = True
        self._last_guarded = time.time_ns()  # An async call's span is begun in another context.

    def count_abandoned(self, *, thorough: bool = False) -> None:
        """Count the waiting calls that are over.

        This runs for every span, so unless it is `thorough` it stops after some calls in a row that are still
        under way. The next run goes on from there.
        """
        waiting, passed_over = self.waiting, 0
        for _ in range(len(waiting)):
            try:
                call = waiting.popleft()
            except IndexError:
                return  # Another thread took the rest.
            if self._count_if_over(call):
                passed_over = 0
            else:
                waiting.append(call)
                passed_over += 1
                if passed_over == _MAX_PASSED_OVER and not thorough:
                    return

    def _count_if_over(self, call: _Call) -> bool:
        attributes = call.started.attributes
        if attributes is None:
            return True  # Its span was ended or dropped, and so has been counted.
        if _LAST_COUNT in attributes:
            seconds = number(attributes.get("gen_ai.client.operation.duration")) or 0
            self._count(call, answered_at=call.started.start + int(seconds * SECOND))
        elif "error.type" in attributes:
            self._count(call)
        else:
            return False
        return True

    def _count(self, call: _Call, _: object = None, *, answered_at: int = 0) -> None:
        if call.process == os.getpid():  # The parent of a fork counts its own calls.
            self._submit(partial(self._report, call, answered_at or time.time_ns(), bool(answered_at)))

    def _report(self, call: _Call, end: int, answered: bool) -> None:
        """The span may yet be ended. So this report goes beneath it, and the ledger pairs the two."""
        started, report, took = call.started, None, end - call.started.start
        if (attributes := started.attributes) is None:
            return
        if answered or (not started.guarded and took > QUICKEST_REPLY):
            attributes = attributes.copy()
            if answered and started.start <= self._last_guarded and is_langchain_stream(attributes):
                # OpenLIT guesses the counts that a stream lacks, and they would not match the guard's.
                attributes = {key: value for key, value in attributes.items() if ".usage" not in key}
            trace_id, span_id, _ = started.hex_ids()
            ids, resource = (*derived_ids(trace_id, span_id), span_id), dict(call.resource.attributes)
            report = RawSpan(*ids, call.name, started.start, end, attributes, resource, started.scope)
            report.unended = True
        self._ingest.unended(started, report)
