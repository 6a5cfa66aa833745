"""From a request's bytes to its acknowledgement: decode, count, annotate, queue."""

import threading
import time
from collections.abc import Sequence
from functools import cache

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from ...regulator import Config, Decision, DecisionUpdate, Observation, StoreError, Verdict
from ...regulator.engine import JournaledRegulator
from ...regulator.updates import Update
from ...semconv import metrics as m
from ...semconv import names, reader_for
from ..caller_resources import caller_resources
from ..metrics import Metrics
from ..otlp import (
    EncodedRequest,
    OtlpError,
    Request,
    Signal,
    all_plain,
    count_items,
    decode_json,
    decode_protobuf,
    encode_parts,
    observations,
    read_spans,
)
from .annotate import Annotations
from .config import SidecarSettings
from .decision_dedup import DecisionDedup, judged_spans
from .errors import RefusalError
from .fault_log import FaultLog
from .forwarding import Forwarder
from .ingest_throttle import LARGE_CHUNK, IngestThrottle
from .redact import redact

_MAX_WAIT_SECONDS = 5
"""How long a request may wait behind others. Exporters hang up after ten seconds."""
_MAX_ITEMS = 1_000_000
"""More than fit in 64 MiB, unless they are empty. Each takes far more memory than its bytes."""
_Names = dict[str, str] | None
_Parts = list[tuple[Signal, list[EncodedRequest]]]


class Ingester:
    """What the HTTP and gRPC receivers hand each request to, on threads of their own."""

    def __init__(
        self,
        regulator: JournaledRegulator,
        forwarder: Forwarder | None,
        throttle: IngestThrottle,
        metrics: Metrics,
        faults: FaultLog,
    ) -> None:
        self._regulator, self._forwarder, self._throttle = regulator, forwarder, throttle
        self._metrics, self._faults = metrics, faults
        # Two at once would finish no sooner under the GIL, and would hold two decoded requests in memory.
        self._decoding = threading.Lock()
        self._dedup = DecisionDedup()
        self._last_was_plain = True
        """Whether the last batch had no GenAI span. Asking `all_plain` costs a second parse."""
        self._forwarding = regulator.config.sidecar.read(SidecarSettings).forward
        self._reconfigure(regulator.config)
        regulator.on_reconfigure(self._reconfigure)
        regulator.subscribe(self._on_update)

    def _reconfigure(self, config: Config) -> None:
        self._reader = reader_for(config)
        self._content = config.sidecar.read(SidecarSettings).forward.content
        self._quote = config.content.emit and self._content != "strip"

    def accept(
        self, signal: Signal, data: bytes, *, as_json: bool = False, sender: dict[str, str] | None = None
    ) -> None:
        """Returns once the request is safe, or raises. The `sender`'s attributes overrule those in it."""
        started, given = time.monotonic(), self._reader.names(sender) if sender else None
        try:
            if signal == "metrics":  # They are only forwarded, so they need not wait their turn.
                items, outgoing = self._process(signal, data, as_json, given)
            elif self._decoding.acquire(timeout=_MAX_WAIT_SECONDS):
                try:
                    items, outgoing = self._process(signal, data, as_json, given)
                finally:
                    self._decoding.release()
            else:
                raise RefusalError("busy", "earlier requests are still being counted; try again")
            # The ledger goes first, so that budgets keep counting even while the queue is full.
            if self._forwarder:
                for each in outgoing:
                    self._forwarder.put(*each)
        except OtlpError as error:
            raise RefusalError("malformed", str(error)) from None
        except StoreError as error:
            self._metrics.count(m.STORE_ERRORS)
            raise RefusalError("store", f"{error}; try again") from None
        self._metrics.count(m.RECEIVED, items, signal=signal)
        self._metrics.record(m.INGEST_DURATION, time.monotonic() - started, signal=signal)

    def emit_deferred(self, now: float) -> None:
        """Emit the decisions that have waited for their span until `now`, on the monotonic clock."""
        for deferred in self._dedup.release(now=now):
            self._emit(deferred.decision, deferred.service)

    def _process(self, signal: Signal, data: bytes, as_json: bool, given: _Names) -> tuple[int, _Parts]:
        self._throttle.yield_to_checks()
        repairs: list[bool] = []
        decode = decode_json if as_json else decode_protobuf
        request = decode(signal, data, lambda: repairs.append(True))
        if (items := count_items(signal, request)) > _MAX_ITEMS:
            raise RefusalError("too_large", f"over the limit of {_MAX_ITEMS:,} items; send smaller batches")
        if repairs:
            self._metrics.count(m.MALFORMED, field="otlp_value")
        annotations, as_sent = Annotations(content=self._quote), not (as_json or repairs)
        if isinstance(request, ExportTraceServiceRequest):
            plain = as_sent and self._last_was_plain and all_plain(data, self._reader)
            self._judge_spans(request, annotations, given, plain=plain)
        elif isinstance(request, ExportLogsServiceRequest):
            self._judge_logs(request, annotations, given)
        if not (self._forwarder and items):
            return items, []
        if self._content != "keep":
            redact(signal, request, strip=self._content == "strip", pause=self._throttle.yield_to_checks)
        untouched = as_sent and not annotations.changed and self._content == "keep"
        size = 0 if as_json else len(data)
        outgoing: _Parts = [(signal, self._encode(signal, request, data if untouched else None, size))]
        if annotations.linked.resource_spans:
            outgoing.append(("traces", self._encode("traces", annotations.linked)))
        return items, outgoing

    def _encode(
        self, signal: Signal, request: Request, data: bytes | None = None, size: int = 0
    ) -> list[EncodedRequest]:
        if signal not in self._forwarding.signals:
            return []
        return encode_parts(
            signal, request, self._forwarding.request_size, data, size, self._throttle.yield_to_checks
        )

    def _judge_spans(
        self, request: ExportTraceServiceRequest, annotations: Annotations, given: _Names, *, plain: bool
    ) -> None:
        read = list(read_spans(request, self._reader, self._throttle.yield_to_checks, plain=plain))
        decoded = [raw for _, raw, _ in read if raw]
        self._last_was_plain = not decoded
        # Plain spans take so little work that small chunks of them would be all commits.
        size = self._throttle.chunk_size if decoded else LARGE_CHUNK
        if decoded and len(read) > size:
            # The ledger orders the spans of one commit, but chunks must keep the order of events too, within
            # a trace and across a session's traces. Keeping a trace together also touches fewer records.
            read.sort(key=lambda each: each[2].order)
            places: dict[str, int] = {}
            read.sort(key=lambda each: places.setdefault(each[2].trace_id, len(places)))
        verdicts = self._ingest([observation for _, _, observation in read], given, size)
        if not self._forwarder:
            return
        self._dedup.record_emitted(decoded)
        for _, raw, observation in {each[2].trace_id: each for each in read if each[1]}.values():
            if raw:
                caller_resources.note(raw.trace_id, observation.service, raw.resource)
        for (span, raw, observation), verdict in zip(read, verdicts, strict=True):
            if verdict.pico is not None and not (raw and names.COST in raw.attributes):
                annotations.add_cost(span, verdict.pico)
            for decision in verdict.decisions:
                if self._dedup.is_new(decision, judged=bool(raw and raw.attributes.get(names.JUDGED))):
                    annotations.add_decision(span, observation, decision)
        for deferred in self._dedup.release({raw.span_id for raw in decoded}):
            self._emit(deferred.decision, deferred.service)

    def _judge_logs(self, request: ExportLogsServiceRequest, annotations: Annotations, given: _Names) -> None:
        found = observations(request, self._reader)
        judged = cache(lambda: judged_spans(request))
        for observation, verdict in zip(
            found, self._ingest(found, given, self._throttle.chunk_size), strict=True
        ):
            for decision in verdict.decisions:
                if observation.span_id in judged():
                    self._dedup.defer(decision, observation.service)
                elif self._dedup.is_new(decision, judged=False):
                    annotations.link(decision, observation.service)

    def _ingest(self, found: Sequence[Observation], given: _Names, size: int) -> list[Verdict]:
        if given:
            for observation in found:
                observation.names = (observation.names or {}) | given
        chunks = (found[start : start + size] for start in range(0, len(found), size))
        verdicts = [verdict for chunk in chunks for verdict in self._commit(chunk)]
        self._metrics.saw(found)
        return verdicts

    def _commit(self, found: Sequence[Observation]) -> Sequence[Verdict]:
        """A span that triggers a bug is still forwarded, and the other spans are still counted."""
        throttle = self._throttle
        throttle.yield_to_checks()
        try:
            return self._regulator.ingest(
                found, throttle.yield_to_checks if throttle.checked_recently else None
            )
        except (StoreError, MemoryError):
            raise
        except Exception as error:
            if len(found) == 1:
                self._faults.internal_error("counting a span", error)
                return [Verdict(None, ())]
        half = len(found) // 2
        return [*self._commit(found[:half]), *self._commit(found[half:])]

    def _on_update(self, update: Update) -> None:
        if isinstance(update, DecisionUpdate) and not update.carried:
            self._emit(update.decision, update.service)

    def _emit(self, decision: Decision, service: str) -> None:
        if self._forwarder:
            annotations = Annotations(content=self._quote)
            annotations.link(decision, service)
            try:
                self._forwarder.put("traces", self._encode("traces", annotations.linked))
            except RefusalError as refusal:
                self._metrics.count(m.LOST, signal="traces")
                self._faults.warn("lost event", f"a decision is in the ledger but gets no span: {refusal}")
