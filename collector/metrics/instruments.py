"""The metrics as OpenTelemetry instruments."""

from collections.abc import Callable
from functools import partial
from weakref import WeakKeyDictionary

from opentelemetry.metrics import CallbackOptions, Histogram, MeterProvider, Observation

from ...semconv.metrics import METRICS, Metric
from .labels import LabelSet

Values = dict[Metric, dict[LabelSet, float]]

_registrations: WeakKeyDictionary[MeterProvider, int] = WeakKeyDictionary()


def register(provider: MeterProvider, read: Callable[[], Values]) -> dict[Metric, Histogram]:
    """Create every instrument. Those that cannot be observed are returned for the caller to feed."""
    # A meter ignores the callback of an instrument that it has already, so each caller gets its own.
    number = _registrations[provider] = _registrations.get(provider, 0) + 1
    meter = provider.get_meter("spanbrake" if number == 1 else f"spanbrake.{number}")
    unread: Values = {}

    def observe(metric: Metric, _: CallbackOptions) -> list[Observation]:
        # A collection calls each instrument once, so one reading of the store serves them all.
        if metric not in unread:
            values = read()
            unread.update({each: values.get(each, {}) for each in METRICS})
        series = unread.pop(metric).items()
        return [Observation(value, dict(zip(metric.labels, key, strict=True))) for key, value in series]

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
