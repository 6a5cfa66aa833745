"""The numbers behind counters and histograms. The caller holds the lock."""

from bisect import bisect_left
from collections.abc import Mapping

from opentelemetry.metrics import Histogram

from ...semconv.metrics import Metric
from .labels import OTHER, Key, Vocabulary


class Ratchet:
    """Turns true totals, which a correction may lower or relabel, into counters that never fall.

    What was shown too high is made up for by showing later rises short, so the sum over all
    series is never more than the true sum has been, and equals it again as soon as it can.
    """

    def __init__(self) -> None:
        self._shown: dict[Key, int] = {}

    def advance(self, totals: Mapping[Key, int]) -> dict[Key, int]:
        shown = self._shown
        room = max(0, sum(totals.values()) - sum(shown.values()))
        keys = list(totals)
        # A relabelled charge most likely went to a series much like its old one, so those come last.
        if high := {pair for key, n in shown.items() if n > totals[key] for pair in enumerate(key)}:
            keys.sort(key=lambda key: len(high.intersection(enumerate(key))))
        for key in keys:
            before = shown.get(key, 0)
            rise = min(room, max(0, totals[key] - before))
            shown[key] = before + rise
            room -= rise
        return dict(shown)


class Rows:
    """A bounded table with a list of numbers for each label set."""

    def __init__(self, labels: Key, width: int, vocabulary: Vocabulary, limit: int) -> None:
        self.labels = labels
        self.rows: dict[Key, list[int]] = {}
        self._width = width
        self._vocabulary = vocabulary
        self._limit = limit

    def key(self, values: Key, *, suspect: bool = False) -> Key:
        """The label set that these values count under. Its row exists afterwards."""
        if values in self.rows:
            return values
        admit = self._vocabulary.admit
        key = tuple(
            admit(label, value, suspect=suspect and label == "model")
            for label, value in zip(self.labels, values, strict=True)
        )
        if key not in self.rows:
            if len(self.rows) >= self._limit:
                key = (OTHER,) * len(key)
            self.rows.setdefault(key, [0] * self._width)
        return key

    def add(self, values: Key, amount: int) -> None:
        (self.rows.get(values) or self.rows[self.key(values)])[0] += amount


class Distribution(Rows):
    """Each row holds a count for each bucket, one for what is above them all, and the sum in billionths."""

    def __init__(self, metric: Metric, vocabulary: Vocabulary, limit: int) -> None:
        super().__init__(metric.labels, len(metric.buckets) + 2, vocabulary, limit)
        self._bounds = metric.buckets
        self.instruments: list[Histogram] = []
        """OpenTelemetry has no observable histogram, so these are told each value."""
        self._attributes: dict[Key, dict[str, str]] = {}

    def record(self, values: Key, value: float) -> None:
        key = self.key(values)
        row = self.rows[key]
        row[bisect_left(self._bounds, value)] += 1
        row[-1] += round(value * 1e9)
        if key not in self._attributes:
            self._attributes[key] = dict(zip(self.labels, key, strict=True))
        for instrument in self.instruments:
            instrument.record(value, self._attributes[key])
