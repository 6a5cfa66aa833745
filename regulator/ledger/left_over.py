"""Pairing a report whose possible partners are all taken, by moving their partners to others.

Among like calls that run side by side, the nearest two reports may be of different calls. The other two then
need not fit each other, and both would be charged. This is the search for an augmenting path in a matching.
"""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple, Protocol

from .compare_texts import any_text_differs
from .compare_times import AT_ONCE, ended_at_once, time_apart
from .duplicates import same_reporter
from .links import Links, Pair
from .records import SpanKey, SpanRecord

_MAX_MOVED = 32
"""The most reports that one search tries to move."""


class PairingRule(Protocol):
    def candidates(self, span: SpanRecord, taken: SpanRecord) -> Iterable[SpanKey]:
        """The reports that may fit a span, nearest first. Only the reporter of `taken` need be among them."""
        ...

    def fits(self, span: SpanRecord, other: SpanRecord) -> bool:
        """Whether the two can be of one call, whatever partners they have."""
        ...

    def may_separate(self, span: SpanRecord, partner: SpanRecord) -> bool:
        """Whether a pair has no better proof than this rule gives."""
        ...


class _Path(NamedTuple):
    span: SpanRecord
    """The report that needs a partner once the `old` pairs have become the `new` ones."""
    old: tuple[Pair, ...]
    new: tuple[Pair, ...]


class LeftOver(NamedTuple):
    """A report that had to pass over another, which is `taken`."""

    rule: PairingRule
    span: SpanRecord
    taken: SpanRecord


class LeftOvers(dict[tuple[PairingRule, SpanKey, str, str], LeftOver]):
    """Each report once for each rule and each other reporter."""

    def note(self, rule: PairingRule, span: SpanRecord, taken: SpanRecord) -> None:
        self[rule, (span.trace, span.id), taken.source, taken.scope] = LeftOver(rule, span, taken)


def free_a_partner(links: Links, left_over: LeftOver) -> None:
    """Search breadth first, so that the fewest pairs change. No report may be waiting as displaced."""
    rule, span, taken = left_over
    if links.rivals(span, taken):
        return  # Its own partner has come since.
    paths, moved, done = deque([_Path(span, (), ())]), 0, set[SpanKey]()
    while paths:
        span, old, new = paths.popleft()
        for other in links.read([key for key in rule.candidates(span, taken) if key not in done]):
            key, rivals = (other.trace, other.id), links.rivals(other, span)
            if not same_reporter(other, taken) or len(rivals) > 1 or (rivals and moved == _MAX_MOVED):
                done.add(key)
            elif all(_may_replace(rule, span, rival, other) for rival in rivals) and _fits(rule, span, other):
                if not rivals:
                    links.exchange(old, (*new, (span, other)))
                    return
                paths.append(_Path(rivals[0], (*old, (rivals[0], other)), (*new, (span, other))))
                done.add(key)
                moved += 1


def _may_replace(rule: PairingRule, span: SpanRecord, rival: SpanRecord, partner: SpanRecord) -> bool:
    """A row of right pairs must not shift by one, to join two calls that each lack a report."""
    is_as_near = time_apart(span, partner) <= time_apart(rival, partner) + AT_ONCE
    is_sibling = span.parent and span.parent == partner.parent != rival.parent
    return (is_as_near or is_sibling or ended_at_once(span, partner)) and rule.may_separate(partner, rival)


def _fits(rule: PairingRule, span: SpanRecord, other: SpanRecord) -> bool:
    return not any_text_differs(span, other) and rule.fits(span, other)
