"""The numbers behind counters and histograms. The caller holds the lock."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Final

from opentelemetry.context import Context
from opentelemetry.metrics import Histogram
from opentelemetry.trace import INVALID_SPAN, set_span_in_context

from ...semconv.metrics import Metric
from .labels import LabelSet, LabelSets, LabelValues

# Values are recorded in batches, so the span that is current then must not become their exemplar.
_NO_SPAN: Final = set_span_in_context(INVALID_SPAN, Context())


class MonotonicCounter:
    """Turns true totals, which a correction may lower or relabel, into counters that never fall.

    What was shown too high is made up for by showing later rises short, so the sum over all
    series is never more than the true sum has been, and equals it again as soon as it can.
    """

    def __init__(self) -> None:
        self._shown: dict[LabelSet, int] = {}

    def advance(self, totals: Mapping[LabelSet, int]) -> dict[LabelSet, int]:
        """The values to show, given the true totals."""
        shown = self._shown
        not_shown = max(0, sum(totals.values()) - sum(shown.values()))
        keys = list(totals)
        # A relabelled charge most likely went to a series much like its old one, so those come last.
        if high := {pair for key, n in shown.items() if n > totals[key] for pair in enumerate(key)}:
            keys.sort(key=lambda key: len(high.intersection(enumerate(key))))
        for key in keys:
            before = shown.get(key, 0)
            rise = min(not_shown, max(0, totals[key] - before))
            shown[key] = before + rise
            not_shown -= rise
        return dict(shown)


class SeriesTable:
    """A row of `width` numbers for each label set, up to `limit` label sets."""

    def __init__(self, labels: tuple[str, ...], width: int, label_values: LabelValues, limit: int) -> None:
        self.labels = labels
        self.rows: dict[LabelSet, list[int]] = {}
        self._width = width
        self._label_values = label_values
        self._label_sets = LabelSets(labels, limit, dropped=labels)

    def key(self, values: LabelSet, *, suspect_model: bool = False) -> LabelSet:
        """The label set that these values count under. Its row exists afterwards."""
        if values in self.rows:
            return values
        key = tuple(
            self._label_values.admit(label, value, suspect=suspect_model and label == "model")
            for label, value in zip(self.labels, values, strict=True)
        )
        if key not in self.rows:
            key = self._label_sets.admit(key)
            self.rows.setdefault(key, [0] * self._width)
        return key

    def add(self, values: LabelSet, amount: int) -> None:
        """Add to the first number of a row."""
        self.rows[self.key(values)][0] += amount


class HistogramTable(SeriesTable):
    """Each row holds a count for each bucket, one for what is above them all, and the sum in billionths."""

    def __init__(self, metric: Metric, label_values: LabelValues, limit: int) -> None:
        super().__init__(metric.labels, len(metric.buckets) + 2, label_values, limit)
        self._bounds = metric.buckets
        self.instruments: list[Histogram] = []
        """OpenTelemetry has no observable histogram, so each value is also recorded in these."""

    def record(self, values: LabelSet, measurements: Iterable[float]) -> None:
        """Add measurements that share their labels."""
        key, ordered = self.key(values), sorted(measurements)
        row = self.rows[key]
        edges = [0, *(bisect_right(ordered, bound) for bound in self._bounds), len(ordered)]
        for bucket, (first, last) in enumerate(pairwise(edges)):
            row[bucket] += last - first
        row[-1] += round(sum(ordered) * 1e9)
        attributes = dict(zip(self.labels, key, strict=True))
        for instrument in self.instruments:
            for measurement in ordered:
                instrument.record(measurement, attributes, _NO_SPAN)
