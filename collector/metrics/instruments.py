"""The metrics as OpenTelemetry instruments."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from ...semconv.metrics import METRICS, Metric
from .labels import LabelSet, LabelSets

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
    gauges = {
        each: LabelSets(each.labels, _MOST_NAMED, _CHANGING) for each in METRICS if each.kind == "gauge"
    }

    def observe(metric: Metric, _: CallbackOptions) -> list[Observation]:
        # A collection calls each instrument once, so one reading of the store serves them all.
        if metric not in unread:
            values = read()
            unread.update({each: values.get(each, {}) for each in METRICS})
        series = unread.pop(metric)
        if label_sets := gauges.get(metric):
            # Of the series that are shown as `other`, the first is the fullest and is kept.
            shown = [(label_sets.admit(key), value) for key, value in series.items()]
            series = dict(reversed(shown))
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
