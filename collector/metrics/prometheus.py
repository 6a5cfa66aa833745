"""The metrics in Prometheus's text format."""

from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Final
from weakref import WeakKeyDictionary

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.core import Metric as Family
from prometheus_client.registry import Collector

from ...semconv.metrics import METRICS, Metric
from .labels import LabelSet
from .recorder import Metrics, MetricValues

CONTENT_TYPE: Final = "text/plain; version=0.0.4; charset=utf-8"
SCRAPER_HEADER: Final = "x-prometheus-scrape-timeout-seconds"
"""Sent by Prometheus and by the agents that are built on its scraper."""

_scraped: WeakKeyDictionary[Metrics, set[tuple[Metric, LabelSet]]] = WeakKeyDictionary()


def exposition(metrics: Metrics, *, scraper: bool = False) -> bytes:
    """Blocks on the store.

    `increase()` cannot see a series' first sample. So a `scraper` is shown each new counter and
    histogram at zero once, and its true value from the next scrape on.
    """
    reading = metrics.read()
    if scraper:
        _zero_new_series(reading, _scraped.setdefault(metrics, set()))
    return generate_latest(_Families(reading))


def _zero_new_series(reading: MetricValues, seen: set[tuple[Metric, LabelSet]]) -> None:
    def new(metric: Metric, keys: Iterable[LabelSet]) -> list[LabelSet]:
        found = [key for key in keys if (metric, key) not in seen]
        seen.update((metric, key) for key in found)
        return found

    for metric, values in reading.values.items():
        if metric.kind == "counter":
            values.update(dict.fromkeys(new(metric, values), 0))
    for metric, rows in reading.histograms.items():
        rows.update({key: [0] * len(rows[key]) for key in new(metric, rows)})


class _Families(Collector):
    def __init__(self, reading: MetricValues) -> None:
        self._reading = reading

    def collect(self) -> Iterator[Family]:
        for metric in METRICS:
            if metric.kind == "histogram":
                family = HistogramMetricFamily(metric.prometheus, metric.description, labels=metric.labels)
                bounds = [*(str(float(bound)) for bound in metric.buckets), "+Inf"]
                for key, (*counts, billionths) in self._reading.histograms[metric].items():
                    buckets = list(zip(bounds, accumulate(counts), strict=True))
                    family.add_metric(key, buckets, billionths / 1e9)
            else:
                kind = CounterMetricFamily if metric.kind == "counter" else GaugeMetricFamily
                family = kind(metric.prometheus, metric.description, labels=metric.labels)
                for key, value in self._reading.values.get(metric, {}).items():
                    family.add_metric(key, value)
            yield family
