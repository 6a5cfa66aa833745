"""Label values that are safe to show, and bounded in number and length."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Final

from ...regulator import mask

OTHER: Final = "other"
UNKNOWN: Final = "unknown"
MAX_LENGTH: Final = 128
# Masking reads past the cut, so that a secret which straddles it is still recognised.
_READ: Final = 8 * MAX_LENGTH

LabelSet = tuple[str, ...]
"""The values of a metric's labels, in the order of its declaration."""


def clean(value: str) -> str:
    """The value with secrets masked, cut to length and printable."""
    shown = mask(value[:_READ])[:MAX_LENGTH]
    return "".join(letter if letter.isprintable() else "?" for letter in shown) or UNKNOWN


class LabelValues:
    """The first `limit` values seen of each label. Later ones read `other`."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._values: defaultdict[str, dict[str, str]] = defaultdict(dict)

    def admit(self, label: str, value: str, *, suspect: bool = False) -> str:
        """The value to show. Those that may be typos are `suspect`, and get only a quarter of the limit."""
        known = self._values[label]
        value = value[:_READ]
        if shown := known.get(value):
            return shown
        if len(known) >= (self.limit // 4 if suspect else self.limit):
            return OTHER
        shown = known[value] = clean(value)
        return shown


class LabelSets:
    """The first `limit` label sets seen of one metric. In later ones, the `dropped` labels read `other`."""

    def __init__(self, labels: Sequence[str], limit: int, dropped: Sequence[str]) -> None:
        self._limit, self._is_dropped = limit, [label in dropped for label in labels]
        self._known: set[LabelSet] = set()

    def admit(self, key: LabelSet) -> LabelSet:
        """The label set to show."""
        if len(self._known) < self._limit:
            self._known.add(key)
        if key in self._known:
            return key
        return tuple(
            OTHER if dropped else value for dropped, value in zip(self._is_dropped, key, strict=True)
        )
