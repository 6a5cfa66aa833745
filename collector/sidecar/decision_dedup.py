"""Behind the span processor: skipping the decisions that it has emitted already."""

import threading
import time
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from cachetools import TTLCache
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from ...regulator import Decision, GuardrailBlock
from ...semconv import RawSpan, names
from ..otlp import each_item

_IDENTIFYING_FIELDS = ("kind", "reason", "budget", "threshold")
_DEFER_SECONDS = 60


class DeferredDecision(NamedTuple):
    """A decision that waits for its span, `until` a time on the monotonic clock."""

    decision: Decision
    service: str
    until: float


class DecisionDedup:
    """The processor sees open spans, so it often puts a decision on another span than the sidecar would."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._emitted = TTLCache[tuple[str, ...], bool](20_000, 3600)
        self._deferred: list[DeferredDecision] = []

    def record_emitted(self, spans: Iterable[RawSpan]) -> None:
        """Remember the decision events that these spans carry."""
        for span in spans:
            for name, event in span.events:
                if name == names.DECISION_EVENT:
                    with self._lock:
                        self._emitted.update(dict.fromkeys(_dedup_keys(event, span.trace_id), True))

    def is_new(self, decision: Decision, *, judged: bool) -> bool:
        """Whether the sidecar should emit it. `judged` says that the processor read its cause.

        The processor runs the same detectors, but may have other budgets and guardrails.
        """
        if judged and not ("budget" in decision.evidence or isinstance(decision, GuardrailBlock)):
            return False
        keys = _dedup_keys(names.decision_attributes(decision), decision.trace_id)
        with self._lock:
            return not any(key in self._emitted for key in (keys if judged else keys[:1]))

    def defer(self, decision: Decision, service: str) -> None:
        """A log record often comes before its span, which alone shows what the processor emitted."""
        with self._lock:
            self._deferred.append(DeferredDecision(decision, service, time.monotonic() + _DEFER_SECONDS))

    def release(self, arrived: Container[str] = (), now: float = 0) -> list[DeferredDecision]:
        """The deferred decisions to emit: new ones whose span has `arrived`, or whose time is up by `now`."""
        with self._lock:
            deferred, self._deferred = self._deferred, []
            due: list[DeferredDecision] = []
            for each in deferred:
                is_due = each.decision.span_id in arrived or each.until <= now
                (due if is_due else self._deferred).append(each)
        return [each for each in due if self.is_new(each.decision, judged=True)]


def _dedup_keys(event: Mapping[str, Any], trace_id: str) -> list[tuple[str, ...]]:
    """A decision is a duplicate within its trace. A budget's is also one under the same budget key."""
    what = tuple(str(event.get(f"{names.DECISION_EVENT}.{field}")) for field in _IDENTIFYING_FIELDS)
    key = event.get(f"{names.DECISION_EVENT}.key")
    return [(*what, scope) for scope in ([trace_id] if key is None else [trace_id, str(key)])]


def judged_spans(request: ExportLogsServiceRequest) -> set[str]:
    """The ids of the spans whose log records the processor has read."""
    records = each_item("logs", request)
    return {
        each.span_id.hex() for each in records if any(pair.key == names.JUDGED for pair in each.attributes)
    }
