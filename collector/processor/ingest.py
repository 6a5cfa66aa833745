"""Ended spans and log records into the regulator, and its verdicts back onto the spans."""

import logging
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from ...regulator import Observation, Regulator, StoreError
from ...regulator.money import PICO
from ...semconv import RawLog, RawSpan, names
from ...semconv.dialects.dialect import OPERATION
from ...semconv.metrics import DROPPED
from ..metrics import Metrics
from . import sdk
from .decision_events import DecisionEvents
from .open_spans import MODEL_CALLS, OpenSpans, StartedSpan
from .sampler import hides_spans

_log = logging.getLogger("spanbrake")

_MAX_LOGS = 1024


class SpanIngest:
    """Its methods take the regulator's locks, so a thread must not enter one from within another."""

    def __init__(
        self, open_spans: OpenSpans, regulator: Regulator, metrics: Metrics, events: DecisionEvents
    ) -> None:
        self._open_spans, self._regulator = open_spans, regulator
        self._metrics, self._events = metrics, events
        self._resource: tuple[Resource | None, dict[str, Any]] = (None, {})
        self._sampled = False

    def span(self, span: ReadableSpan, started: StartedSpan | None, *, exported: bool = False) -> None:
        """Count an ended span. Its cost and decisions are written on it, unless it may be `exported`."""
        resource, attributes = self._resource
        if sdk.resource_of(span) is not resource:
            attributes = self._read_resource(span)
        observation = self._open_spans.reader.span(sdk.raw_span(span, attributes))
        batch, judged = [observation], observation.cost is not None or observation.events
        if self._sampled and judged:
            observation.gaps = [*observation.gaps, "sampled"]
        if started is not None:
            if not (judged or observation.names or started.reported or started.logs or observation.unread):
                return
            judged = judged or (started.reported and observation.names)
            batch += self._open_spans.report(started, observation)
        pico = self._ingest(batch, None if exported else span)
        if judged and not exported:
            attributes = sdk.attributes_of(span)
            attributes[names.JUDGED] = True
            if pico is not None:
                attributes[names.COST] = pico / PICO

    def unended(self, started: StartedSpan, report: RawSpan | None) -> None:
        """Stop waiting for a model call's span to end, and count the `report` that stands for it."""
        batch = self._open_spans.unreported(started)
        started.attributes = started.last_read = None
        if report:
            batch.append(self._open_spans.reader.span(report))
        if batch:
            self._ingest(batch)

    def log(self, record: RawLog) -> None:
        """The records of an open model call are read together when it ends."""
        started = self._open_spans.find(int(record.span_id, 16)) if record.span_id else None
        if started and (started.attributes or {}).get(OPERATION) in MODEL_CALLS:
            started.logs = logs = started.logs or []
            if len(logs) < _MAX_LOGS:
                logs.append(record)
                return
        if batch := self._open_spans.unreported(started) + self._open_spans.reader.logs([record]):
            self._ingest(batch)

    def ancestors(self, span_id: int) -> None:
        """Tell the ledger what an open span and those above it name."""
        if batch := self._open_spans.unreported(self._open_spans.find(span_id)):
            self._ingest(batch)

    def _ingest(self, batch: list[Observation], span: ReadableSpan | None = None) -> int | None:
        """`span` is that of the first observation. Returns the cost to show on it."""
        self._metrics.saw(batch)
        try:
            verdicts = self._regulator.ingest(batch)
        except StoreError:
            self._metrics.count(DROPPED, len(batch))
            raise
        for verdict in verdicts:
            for decision in verdict.decisions:
                self._events.emit(decision, span if decision.span_id == batch[0].span_id else None)
        return verdicts[0].pico

    def _read_resource(self, span: ReadableSpan) -> dict[str, Any]:
        self._events.source = self._events.source or sdk.without_content(span)
        attributes = dict(span.resource.attributes)
        self._resource = (span.resource, attributes)
        if not self._sampled and (sampler := sdk.sampler_of(span)) and hides_spans(sampler):
            self._sampled = True
            _log.warning(
                "The sampler drops spans before spanbrake sees them, so spend is undercounted. "
                "Wrap it in spanbrake.collector.RecordAllSampler, which exports no more than it does."
            )
        return attributes
