"""Behind our span processor: telling the decisions that it has emitted from those that only we can."""

import threading
import time
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

from cachetools import TTLCache
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from ...regulator import Decision, GuardrailBlock
from ...semconv import RawSpan, names

_SAMENESS = ("kind", "reason", "budget", "threshold")
_HOLD_SECONDS = 60


class Held(NamedTuple):
    decision: Decision
    service: str
    until: float


class Echoes:
    """The processor sees open spans, so it often reaches the same decision at another span than we do."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._heard = TTLCache[tuple[str, ...], bool](20_000, 3600)
        self._held: list[Held] = []

    def listen(self, spans: Iterable[RawSpan]) -> None:
        for span in spans:
            for name, event in span.events:
                if name == names.DECISION_EVENT:
                    with self._lock:
                        self._heard.update(dict.fromkeys(_marks(event, span.trace_id), True))

    def is_news(self, decision: Decision, *, judged: bool) -> bool:
        """`judged`: the processor read the cause. It runs our detectors, but its rules may be others."""
        if judged and not ("budget" in decision.evidence or isinstance(decision, GuardrailBlock)):
            return False
        marks = _marks(names.decision_attributes(decision), decision.trace_id)
        with self._lock:
            return not any(mark in self._heard for mark in (marks if judged else marks[:1]))

    def hold(self, decision: Decision, service: str) -> None:
        """A log record often comes before its span, which alone shows what the processor made of it."""
        with self._lock:
            self._held.append(Held(decision, service, time.monotonic() + _HOLD_SECONDS))

    def release(self, arrived: Container[str] = (), now: float = 0) -> list[Held]:
        """The news among the held decisions whose span has `arrived`, or whose time is up by `now`."""
        with self._lock:
            held, self._held = self._held, []
            due: list[Held] = []
            for each in held:
                (due if each.decision.span_id in arrived or each.until <= now else self._held).append(each)
        return [each for each in due if self.is_news(each.decision, judged=True)]


def _marks(event: Mapping[str, Any], trace_id: str) -> list[tuple[str, ...]]:
    """A decision is known again within its trace, and a budget's under its key too."""
    what = tuple(str(event.get(f"{names.DECISION_EVENT}.{field}")) for field in _SAMENESS)
    key = event.get(f"{names.DECISION_EVENT}.key")
    return [(*what, place) for place in ([trace_id] if key is None else [trace_id, str(key)])]


def judged_spans(request: ExportLogsServiceRequest) -> set[str]:
    """The ids of the spans whose log records our processor has read."""
    scopes = (scoped for group in request.resource_logs for scoped in group.scope_logs)
    records = (record for scoped in scopes for record in scoped.log_records)
    return {
        each.span_id.hex() for each in records if any(pair.key == names.JUDGED for pair in each.attributes)
    }
