"""Ended spans and log records into the engine, and its verdicts back onto the spans."""

import logging
from typing import Any

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan

from ...regulator import Observation, Regulator, StoreError
from ...regulator.money import PICO
from ...semconv import RawLog, Reader, names
from ...semconv.metrics import DROPPED
from ..metrics import Metrics
from . import sdk
from .ancestry import Ancestry, Kin
from .emitter import Emitter
from .sampler import hides_spans

_log = logging.getLogger("spanbrake")
_MAX_LOGS = 1024
_MODEL_CALLS = ("chat", "text_completion", "generate_content")


class Feed:
    def __init__(
        self, reader: Reader, ancestry: Ancestry, engine: Regulator, metrics: Metrics, emitter: Emitter
    ) -> None:
        self._reader, self._ancestry, self._engine = reader, ancestry, engine
        self._metrics, self._emitter = metrics, emitter
        self._resource: tuple[Resource | None, dict[str, Any]] = (None, {})
        self._sampled = False

    def span(self, span: ReadableSpan, kin: Kin | None, *, gone: bool = False) -> None:
        """A span that is `gone` may be with its exporter already, and is not written to."""
        resource = self._resource
        if span.resource is not resource[0]:
            resource = self._meet(span)
        seen = self._reader.span(sdk.raw_span(span, resource[1]))
        batch, genai = [seen], bool(seen.cost or seen.events)
        above_a_call = kin is not None and kin.reported
        if kin:
            if kin.logs:
                batch += self._reader.logs(kin.logs)
            elif not (genai or seen.names or above_a_call):
                return
            if kin.carried:
                seen.names = kin.carried | (seen.names or {})
            kin.reported, kin.names, kin.logs = True, seen.names, None
            if kin.parent:
                batch += self._ancestry.news(kin.parent)
        if genai and self._sampled:
            seen.gaps = [*seen.gaps, "sampled"]
        pico = self._ingest(batch, None if gone else span, seen)
        if not gone and (genai or (seen.names and above_a_call)):
            attributes = sdk.attributes_of(span)
            attributes[names.JUDGED] = True
            if pico is not None:
                attributes[names.COST] = pico / PICO

    def log(self, record: RawLog) -> None:
        """The records of an open model call are read together when it ends."""
        kin = self._ancestry.find(int(record.span_id, 16)) if record.span_id else None
        if kin and (kin.attributes or {}).get("gen_ai.operation.name") in _MODEL_CALLS:
            kin.logs = logs = kin.logs or []
            if len(logs) < _MAX_LOGS:
                logs.append(record)
                return
        self._ingest(self._ancestry.news(kin) + self._reader.logs([record]))

    def ancestors(self, span_id: int) -> None:
        """Tell the ledger what an open span and those above it name."""
        if news := self._ancestry.news(self._ancestry.find(span_id)):
            self._ingest(news)

    def _ingest(
        self, batch: list[Observation], span: ReadableSpan | None = None, own: Observation | None = None
    ) -> int | None:
        """Returns the cost to show on `span`, whose observation is `own`."""
        self._metrics.saw(batch)
        try:
            verdicts = self._engine.ingest(batch)
        except StoreError:
            self._metrics.count(DROPPED, len(batch))
            raise
        for verdict in verdicts:
            for decision in verdict.decisions:
                self._emitter.emit(decision, span if own and decision.span_id == own.span_id else None)
        return verdicts[0].pico if own else None

    def _meet(self, span: ReadableSpan) -> tuple[Resource, dict[str, Any]]:
        self._emitter.source = self._emitter.source or span
        self._resource = resource = (span.resource, dict(span.resource.attributes))
        if not self._sampled and (sampler := sdk.sampler_of(span)) and hides_spans(sampler):
            self._sampled = True
            _log.warning(
                "The sampler drops spans before spanbrake sees them, so spend is undercounted. "
                "Wrap it in spanbrake.collector.RecordAllSampler, which exports no more than it does."
            )
        return resource
