"""Takes the regulator's updates, adds them up in batches, and gives every metric's value."""

import logging
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Final, TypeVar

from msgspec import Struct
from opentelemetry.metrics import MeterProvider

from ...regulator import (
    CostUpdate,
    DecisionUpdate,
    FindingUpdate,
    Measure,
    Observation,
    Regulator,
    StoreError,
    ToolUpdate,
    Update,
)
from ...regulator.decisions import BREAK_REASONS, CircuitBreak
from ...regulator.events import SECOND
from ...regulator.money import PICO
from ...regulator.runtime import log_once, watch_forks
from ...semconv import NO_LOGS
from ...semconv import metrics as m
from ..missing_usage_logs import AwaitedLogs
from .config import MetricsSettings
from .instruments import register
from .labels import LabelSet, LabelValues
from .series import HistogramTable, MonotonicCounter, SeriesTable
from .spend import SpendTotals
from .store_gauges import Gauges, read_store_gauges

T = TypeVar("T")

BATCH: Final = 256
"""How many items of one kind may wait. Adding them up takes a fraction of a millisecond."""
_GAUGES_AFTER_CLOSE: Final = 60 * SECOND
_MEASURES: Final = {"drift": m.DRIFT, "quality": m.QUALITY, "confidence": m.CONFIDENCE}


class MetricValues(Struct):
    """Every series at one moment."""

    values: dict[m.Metric, dict[LabelSet, float]]
    """Counters and gauges."""
    histograms: dict[m.Metric, dict[LabelSet, list[int]]]
    """Rows as `HistogramTable` keeps them."""


class Metrics:
    """One regulator's metrics. Every method is thread-safe.

    What a span adds is only put on a list, with no lock. The lists are added up when one of them
    is full and whenever the metrics are read.
    """

    def __init__(self, regulator: Regulator) -> None:
        self._regulator = regulator
        self._settings = regulator.config.metrics.read(MetricsSettings)
        self._gauges: dict[m.Metric, Callable[[], float]] = {}
        self._histograms: dict[m.Metric, HistogramTable] = {}
        self._published = False
        self._last_gauges: tuple[int, Gauges] | None = None
        """Once closed: until when the gauges are reported, and their last values."""
        self._reset()
        watch_forks(self)
        self._unsubscribe = regulator.subscribe_to_batches(self._on_updates)
        regulator.on_reconfigure(lambda _: self._aggregate_unless_busy())  # What waits had the old prices.
        regulator.on_webhook_failure(self._on_webhook_failure)

    def publish(self, meter_provider: MeterProvider) -> None:
        """Report through the provider, whenever it collects."""
        self._published = True
        for metric, instrument in register(meter_provider, lambda: self.read().values).items():
            self._histograms[metric].instruments.append(instrument)

    def count(self, metric: m.Metric, amount: int = 1, **labels: str) -> None:
        """Add to a counter."""
        with self._lock:
            self._counters[metric].add(tuple(labels.get(label, "") for label in metric.labels), amount)

    def record(self, metric: m.Metric, value: float, **labels: str) -> None:
        """Add a value to a histogram."""
        with self._lock:
            self._histograms[metric].record(tuple(labels.get(label, "") for label in metric.labels), [value])

    def gauge(self, metric: m.Metric, callback: Callable[[], float]) -> None:
        """Have a gauge's value come from `callback` at each reading."""
        self._gauges = self._gauges | {metric: callback}

    def saw(self, observations: Iterable[Observation]) -> None:
        """Count what was read, and its faults and gaps."""
        # The observations themselves are not kept, as they hold the text of prompts.
        for observation in observations:
            if observation.dialect:
                self._dialects.append(observation.dialect)
            if observation.gaps:
                if NO_LOGS in observation.gaps:
                    self._awaited.add(observation)
                else:
                    self._gaps += observation.gaps
            if observation.faults:
                self._faults += observation.faults
            if observation.unread:
                self.count(m.UNREAD, scope=observation.scope)
        if len(self._dialects) + len(self._faults) >= BATCH:
            self._aggregate_unless_busy()

    def count_missing_logs(self, *, wait: bool = True) -> None:
        """Count the spans whose log records have not come in time. Blocks on the store."""
        with suppress(StoreError):
            if spans := self._awaited.missing(wait=wait):
                self.count(m.GAPS, spans, gap=NO_LOGS)

    def flush(self) -> None:
        """Count everything that waits, and the provisional charges that are held."""
        with self._lock:
            self._aggregate()
            self._spend.release(None)

    def close(self) -> None:
        """Unsubscribe. A meter provider often exports once more, so everything stays readable for that."""
        if self._last_gauges is None:
            self.count_missing_logs(wait=False)
            self.flush()
            # A store that was never used is not opened just for this.
            gauges = self._read_gauges() if self._published and self._updated else {}
            self._last_gauges = (self._regulator.clock() + _GAUGES_AFTER_CLOSE, gauges)
            self._unsubscribe()
            self.flush()

    def read(self) -> MetricValues:
        """The present value of every series. Blocks on the store."""
        if self._last_gauges is None:
            # The store is asked outside the lock, so that a slow one holds up no other thread.
            values = self._read_gauges()
        else:
            until, gauges = self._last_gauges
            values = dict(gauges) if self._regulator.clock() < until else {}
        with self._lock:
            self._aggregate()
            self._spend.release(self._regulator.clock())
            totals = {
                metric: {key: row[0] for key, row in table.rows.items()}
                for metric, table in self._counters.items()
            }
            totals.update(self._spend.totals())
            for metric, counter in self._monotonic.items():
                shown = counter.advance(totals[metric]).items()
                values[metric] = {key: n / PICO if metric.unit == m.USD else n for key, n in shown}
            histograms = {
                metric: {key: row.copy() for key, row in table.rows.items()}
                for metric, table in self._histograms.items()
            }
        return MetricValues(values, histograms)

    def after_fork(self) -> None:
        """Start from zero, as the parent goes on reporting what it counted."""
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()
        self._updates: list[Update] = []
        self._dialects: list[str] = []
        self._gaps: list[str] = []
        self._faults: list[str] = []
        self._awaited = AwaitedLogs(self._regulator)

        label_values, limit = LabelValues(self._settings.max_label_values), self._settings.max_label_sets
        self._monotonic = {metric: MonotonicCounter() for metric in m.METRICS if metric.kind == "counter"}
        self._counters = {each: SeriesTable(each.labels, 1, label_values, limit) for each in self._monotonic}
        before = self._histograms
        self._histograms = {
            metric: HistogramTable(metric, label_values, limit) for metric in m.METRICS if metric.buckets
        }
        for metric, table in before.items():
            self._histograms[metric].instruments = table.instruments
        errors, durations = self._counters[m.CALL_ERRORS], self._histograms[m.CALL_DURATION]
        self._spend = SpendTotals(self._regulator, self._settings, label_values, errors, durations)

        for metric, table in self._counters.items():
            for key in [(value,) for value in metric.zeros] if metric.labels else [()]:
                table.add(key, 0)
        for reason in BREAK_REASONS:
            self._counters[m.BREAKS].add((reason,), 0)
        self._updated = False
        self._services: set[str] = set()
        self._add_services([""])

    def _on_updates(self, updates: Sequence[Update]) -> None:
        self._updates += updates
        if len(self._updates) >= BATCH:
            self._aggregate_unless_busy()

    def _on_webhook_failure(self, given_up: bool) -> None:
        self.count(m.WEBHOOK_FAILURES, outcome="given_up" if given_up else "retried")

    def _aggregate_unless_busy(self) -> None:
        if self._lock.acquire(blocking=False):
            try:
                self._aggregate()
            finally:
                self._lock.release()

    def _aggregate(self) -> None:
        for metric, names in ((m.READ, self._dialects), (m.GAPS, self._gaps), (m.MALFORMED, self._faults)):
            for name, times in Counter(_drain(names)).items():
                self._counters[metric].add((name,), times)
        updates = _drain(self._updates)
        charges = [update for update in updates if type(update) is CostUpdate]
        others = [update for update in updates if type(update) is not CostUpdate]
        self._updated |= bool(updates)
        self._add_services({update.service for update in updates})
        self._spend.add(charges)
        self._add_others(others)

    def _add_services(self, services: Iterable[str]) -> None:
        """Start each new service's circuit breaks at zero, so that `increase()` sees the first."""
        for service in services:
            if service not in self._services and len(self._services) < self._settings.max_label_values:
                self._services.add(service)
                for reason in BREAK_REASONS:
                    self._counters[m.DECISIONS].add((service, CircuitBreak.kind, reason), 0)

    def _add_others(self, updates: Sequence[Update]) -> None:
        tools: list[ToolUpdate] = []
        avoidable: defaultdict[LabelSet, int] = defaultdict(int)
        measures: defaultdict[tuple[str, str], list[float]] = defaultdict(list)
        for update in updates:
            if type(update) is ToolUpdate:
                tools.append(update)
            elif type(update) is Measure:
                measures[update.name, update.service].append(update.value)
            elif type(update) is FindingUpdate:
                avoidable[update.service, update.charge.agent, update.kind] += update.sign * update.pico
            elif type(update) is DecisionUpdate:
                self._add_decision(update)
        for labels, pico in avoidable.items():
            self._counters[m.AVOIDABLE].add(labels, pico)
        for tool, times in Counter(tools).items():
            self._counters[m.TOOL_CALLS].add((tool.service, tool.tool), times * tool.calls)
            self._counters[m.TOOL_ERRORS].add((tool.service, tool.tool), times * tool.errors)
        for (name, service), values in measures.items():
            self._histograms[_MEASURES[name]].record((service,), values)

    def _add_decision(self, update: DecisionUpdate) -> None:
        decision = update.decision
        self._counters[m.DECISIONS].add((update.service, decision.kind, decision.reason), 1)
        if isinstance(decision, CircuitBreak):
            self._counters[m.BREAKS].add((decision.reason,), 1)
        if tool := decision.evidence.get("tool"):
            self._counters[m.TOOL_LOOPS].add((update.service, tool, decision.kind), 1)

    def _read_gauges(self) -> Gauges:
        gauges: Gauges = {m.STORE_UP: {(): 0}}
        try:
            self._regulator.flush()
            gauges |= read_store_gauges(self._regulator)
            gauges[m.STORE_UP] = {(): 1}
        except StoreError:
            self.count(m.STORE_ERRORS)
        except Exception as error:
            self._report_failure("the ledger's gauges", error)
        for metric, callback in self._gauges.items():
            try:
                gauges[metric] = {(): callback()}
            except Exception as error:
                self._report_failure(metric.name, error)
        return gauges

    def _report_failure(self, what: str, error: Exception) -> None:
        self.count(m.INTERNAL_ERRORS)
        message = "could not read %s; the other metrics are still reported"
        log_once(f"metrics: {what}", logging.ERROR, message, what, error=error)


def _drain(waiting: list[T]) -> list[T]:
    """Take what is in a list, leaving whatever other threads append meanwhile."""
    taken = waiting[:]
    del waiting[: len(taken)]
    return taken
