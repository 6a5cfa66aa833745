"""The metrics as OpenTelemetry instruments."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from ...semconv.metrics import METRICS, Metric
from .labels import OTHER, LabelSet

Values = dict[Metric, dict[LabelSet, float]]

_MOST_NAMED = 1500
"""The SDK keeps 2,000 label sets of a metric for ever. It strips all labels from any more."""
_CHANGING = ("key", "session", "user")

_registrations: WeakKeyDictionary[MeterProvider, int] = WeakKeyDictionary()


def register(provider: MeterProvider, read: Callable[[], Values]) -> dict[Metric, Histogram]:
    """Create every instrument. Those that cannot be observed are returned for the caller to feed."""
    # A meter ignores the callback of an instrument that it has already, so each caller gets its own.
    number = _registrations[provider] = _registrations.get(provider, 0) + 1
    meter = provider.get_meter("spanbrake" if number == 1 else f"spanbrake.{number}")
    unread: Values = {}
    named = defaultdict[Metric, set[LabelSet]](set)

    def observe(metric: Metric, _: CallbackOptions) -> list[Observation]:
        # A collection calls each instrument once, so one reading of the store serves them all.
        if metric not in unread:
            values = read()
            unread.update({each: values.get(each, {}) for each in METRICS})
        series = unread.pop(metric)
        if metric.kind == "gauge":
            series = _within_limit(metric, series, named[metric])
        return [
            Observation(value, dict(zip(metric.labels, key, strict=True))) for key, value in series.items()
        ]

    histograms: dict[Metric, Histogram] = {}
    for metric in METRICS:
        if metric.kind == "histogram":
            histograms[metric] = meter.create_histogram(
                metric.name,
                metric.unit,
                metric.description,
                explicit_bucket_boundaries_advisory=metric.buckets,
            )
        else:
            counter = metric.kind == "counter"
            create = meter.create_observable_counter if counter else meter.create_observable_gauge
            create(metric.name, [partial(observe, metric)], metric.unit, metric.description)
    return histograms


def _within_limit(
    metric: Metric, series: dict[LabelSet, float], named: set[LabelSet]
) -> dict[LabelSet, float]:
    """Past the limit, the first new key or session, which is the fullest, is shown as `other`."""
    shown: dict[LabelSet, float] = {}
    for key, value in series.items():
        if len(named) < _MOST_NAMED:
            named.add(key)
        elif key not in named:
            key = tuple(
                OTHER if label in _CHANGING else each for label, each in zip(metric.labels, key, strict=True)
            )
        shown.setdefault(key, value)
    return shown
