"""Where updates come in and readings go out."""

import logging
import threading
from collections.abc import Callable, Iterable
from typing import Final

from msgspec import Struct
from opentelemetry.metrics import MeterProvider

from ...regulator import (
    CostUpdate,
    DecisionUpdate,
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
from ...regulator.runtime import watch_forks
from ...semconv import metrics as m
from .config import MetricsSettings
from .instruments import register
from .labels import Key, Vocabulary
from .ledger import Gauges, read_ledger
from .series import Distribution, Ratchet, Rows
from .spend import Spend

log = logging.getLogger("spanbrake")

_PARTING: Final = 60 * SECOND
_MEASURES: Final = {"drift": m.DRIFT, "quality": m.QUALITY, "confidence": m.CONFIDENCE}


class Reading(Struct):
    values: dict[m.Metric, dict[Key, float]]
    """Counters and gauges."""
    histograms: dict[m.Metric, dict[Key, list[int]]]
    """Rows as `Distribution` keeps them."""


class Metrics:
    """One regulator's metrics. Every method is thread-safe."""

    def __init__(self, regulator: Regulator) -> None:
        self._regulator = regulator
        self._gauges: dict[m.Metric, Callable[[], float]] = {}
        self._histograms: dict[m.Metric, Distribution] = {}
        self._failed: set[str] = set()
        self._published = False
        self._parting: tuple[int, Gauges] | None = None
        """Once closed: the gauges' last values, and until when they are reported."""
        self._start()
        watch_forks(self)
        self._unsubscribe = regulator.subscribe(self._hear)

    def publish(self, meter_provider: MeterProvider) -> None:
        """Report through the provider, whenever it collects."""
        self._published = True
        for metric, instrument in register(meter_provider, lambda: self.read().values).items():
            self._histograms[metric].instruments.append(instrument)

    def count(self, metric: m.Metric, amount: int = 1, **labels: str) -> None:
        with self._lock:
            self._counters[metric].add(tuple(labels.get(label, "") for label in metric.labels), amount)

    def record(self, metric: m.Metric, value: float, **labels: str) -> None:
        """Add a value to a histogram."""
        with self._lock:
            self._histograms[metric].record(tuple(labels.get(label, "") for label in metric.labels), value)

    def gauge(self, metric: m.Metric, callback: Callable[[], float]) -> None:
        self._gauges = self._gauges | {metric: callback}

    def saw(self, observations: Iterable[Observation]) -> None:
        """Count what was read, and its faults and gaps."""
        counters = self._counters
        with self._lock:
            for observation in observations:
                if observation.dialect:
                    counters[m.READ].add((observation.dialect,), 1)
                for gap in observation.gaps:
                    counters[m.GAPS].add((gap,), 1)
                for fault in observation.faults:
                    counters[m.MALFORMED].add((fault,), 1)

    def flush(self) -> None:
        """Publish the doubtful charges that are held."""
        with self._lock:
            self._spend.release(None)

    def close(self) -> None:
        """Stop listening. A meter provider often exports once more, so everything stays readable for that."""
        if self._parting is None:
            # A store that was never used is not opened just for this.
            gauges = self._read_gauges() if self._published and self._heard else {}
            self._parting = (self._regulator.clock() + _PARTING, gauges)
            self._unsubscribe()
            self.flush()

    def read(self) -> Reading:
        if self._parting is None:
            # The store is asked outside the lock, so that a slow one holds up no update.
            values = self._read_gauges()
        else:
            until, gauges = self._parting
            values = dict(gauges) if self._regulator.clock() < until else {}
        with self._lock:
            self._spend.release(self._regulator.clock())
            totals = {
                metric: {key: row[0] for key, row in table.rows.items()}
                for metric, table in self._counters.items()
            }
            totals.update(self._spend.totals())
            for metric, ratchet in self._ratchets.items():
                shown = ratchet.advance(totals[metric]).items()
                values[metric] = {key: n / PICO if metric.unit == m.USD else n for key, n in shown}
            histograms = {
                metric: {key: row.copy() for key, row in table.rows.items()}
                for metric, table in self._histograms.items()
            }
        return Reading(values, histograms)

    def after_fork(self) -> None:
        """Start from zero, as the parent goes on reporting what it counted."""
        self._start()

    def _start(self) -> None:
        settings = self._regulator.config.metrics.read(MetricsSettings)
        vocabulary, limit = Vocabulary(settings.max_label_values), settings.max_label_sets
        self._lock = threading.RLock()
        self._ratchets = {metric: Ratchet() for metric in m.METRICS if metric.kind == "counter"}
        self._counters = {metric: Rows(metric.labels, 1, vocabulary, limit) for metric in self._ratchets}
        before = self._histograms
        self._histograms = {
            metric: Distribution(metric, vocabulary, limit) for metric in m.METRICS if metric.buckets
        }
        for metric, table in before.items():
            self._histograms[metric].instruments = table.instruments
        self._spend = Spend(
            self._regulator, vocabulary, self._counters[m.CALL_ERRORS], self._histograms[m.CALL_DURATION]
        )
        for metric, table in self._counters.items():
            for key in [(value,) for value in metric.zeros] if metric.labels else [()]:
                table.key(key)
        for reason in BREAK_REASONS:
            self._counters[m.BREAKS].key((reason,))
        self._heard = False
        self._services: set[str] = set()
        self._meet("")

    def _meet(self, service: str) -> None:
        self._services.add(service)
        for reason in BREAK_REASONS:
            self._counters[m.DECISIONS].key((service, CircuitBreak.kind, reason))

    def _hear(self, update: Update) -> None:
        with self._lock:
            self._heard = True
            service, services = update.service, self._services
            if (
                service not in services
                and len(services) < self._regulator.config.metrics.read(MetricsSettings).max_label_values
            ):
                self._meet(service)
            if isinstance(update, CostUpdate):
                self._spend.take(update)
            elif isinstance(update, ToolUpdate):
                tool = (service, update.tool)
                self._counters[m.TOOL_CALLS].add(tool, update.calls)
                self._counters[m.TOOL_ERRORS].add(tool, update.errors)
            elif isinstance(update, Measure):
                self._histograms[_MEASURES[update.name]].record((service,), update.value)
            else:
                self._decided(update)

    def _decided(self, update: DecisionUpdate) -> None:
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
            gauges |= read_ledger(self._regulator)
            gauges[m.STORE_UP] = {(): 1}
        except StoreError:
            self.count(m.STORE_ERRORS)
        except Exception:
            self._contain("the ledger's gauges")
        for metric, callback in self._gauges.items():
            try:
                gauges[metric] = {(): callback()}
            except Exception:
                self._contain(metric.name)
        return gauges

    def _contain(self, what: str) -> None:
        self.count(m.INTERNAL_ERRORS)
        if what not in self._failed:
            self._failed.add(what)
            log.exception("could not read %s; the other metrics are still reported", what)
