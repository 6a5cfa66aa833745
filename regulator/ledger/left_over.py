"""Pairing a report whose possible partners are all taken, by moving their partners to others.

Among like calls that run side by side, the nearest two reports may be of different calls. The other two then
need not fit each other, and both would be charged. This is the search for an augmenting path in a matching.
"""

from collections.abc import Iterable
from typing import NamedTuple, Protocol

from .links import Links, Pair
from .records import SpanKey, SpanRecord

_MAX_MOVED = 32
"""The most reports that one search tries to move."""


class PairingRule(Protocol):
    def candidates(self, span: SpanRecord, like: SpanRecord) -> Iterable[SpanKey]:
        """The reports that may fit a span, nearest first. Only those of the reporter of `like` are wanted."""
        ...

    def fits(self, span: SpanRecord, other: SpanRecord) -> bool:
        """Whether the two can be of one call, whatever partners they have."""
        ...

    def may_separate(self, span: SpanRecord, partner: SpanRecord) -> bool:
        """Whether a pair has no better proof than this rule gives."""
        ...


class _Search(NamedTuple):
    span: SpanRecord
    """The report that needs a partner once the `old` pairs have become the `new` ones."""
    old: tuple[Pair, ...]
    new: tuple[Pair, ...]


class LeftOver:
    def __init__(self, links: Links) -> None:
        self._links = links
        self.noted: dict[tuple[PairingRule, SpanKey, str, str], Pair] = {}

    def note(self, rule: PairingRule, span: SpanRecord, taken: SpanRecord) -> None:
        """A report had to pass over another that has a partner."""
        self.noted[rule, (span.trace, span.id), taken.source, taken.scope] = (span, taken)

    def pair(self) -> None:
        """Call this once no report is displaced, or the nearest pairs would be put back."""
        noted, self.noted = self.noted, {}
        for (rule, *_), (span, taken) in noted.items():
            if not self._links.rivals(span, taken):
                self._search(rule, span, taken)

    def _search(self, rule: PairingRule, left_over: SpanRecord, like: SpanRecord) -> None:
        """Breadth first, so that the fewest pairs change."""
        searches, done = [_Search(left_over, (), ())], set[SpanKey]()
        for span, old, new in searches:
            for other in self._links.read([key for key in rule.candidates(span, like) if key not in done]):
                rivals = self._links.rivals(other, span)
                may_move = len(rivals) == 1 and len(searches) <= _MAX_MOVED
                if (other.source, other.scope) == (like.source, like.scope) and (may_move or not rivals):
                    if not rule.fits(span, other):
                        continue
                    if not rivals:
                        self._links.exchange(old, (*new, (span, other)))
                        return
                    if rule.may_separate(other, rival := rivals[0]):
                        searches.append(_Search(rival, (*old, (rival, other)), (*new, (span, other))))
                done.add((other.trace, other.id))
