"""Recording that two reports are of one call. Each lists the other among its `duplicates`."""

from collections.abc import Iterable, Iterator

from ..stores.transaction import Transaction
from .attribution import Attribution
from .duplicates import (
    is_batched_with,
    is_doubtful,
    is_loose,
    is_tentative,
    only_counts_agree,
    owners_differ,
    rank,
    same_reporter,
)
from .records import TRACES, SpanKey, SpanRecord, TraceRecord
from .traces import Traces

MAX_DUPLICATES = 8

Pair = tuple[SpanRecord, SpanRecord]


class Links:
    """The lists collect what follows from new links. `Pairing.place` works through them."""

    def __init__(self, tx: Transaction, traces: Traces, attribution: Attribution) -> None:
        self._tx, self._traces, self._attribution = tx, traces, attribution
        self.affected: list[SpanRecord] = []
        """Reports whose charges may now differ."""
        self.displaced: list[SpanRecord] = []
        """Reports that have lost a partner, and must look for another."""
        self.newly_metered: list[SpanRecord] = []
        """Reports with no usage that now have a duplicate with usage."""

    def link(self, first: SpanRecord, second: SpanRecord) -> None:
        """Pair two reports. Each gives up a rival of the other that it was paired with on no proof."""
        if first.duplicates or second.duplicates:
            self._drop_rivals(first, second)
            self._drop_rivals(second, first)
        loser, winner = sorted((first, second), key=rank)
        for span, other in ((loser, winner), (winner, loser)):
            key = (other.trace, other.id)
            # However many duplicates there are, a loser must know of one that beats it.
            if key not in span.duplicates and (span is loser or len(span.duplicates) < MAX_DUPLICATES):
                span.duplicates = (*span.duplicates[: MAX_DUPLICATES - 1], key)
        if loser.cost and winner.cost and winner.cost.metered and not loser.cost.metered:
            self.newly_metered.append(loser)
        if is_loose(first, second):
            for span in (first, second):
                self._traces.records[span.trace].loosely_paired = True

    def exchange(self, old: Iterable[Pair], new: Iterable[Pair]) -> None:
        """Undo some pairs, and make others that leave none of their reports without a partner."""
        for pair in old:
            _unlink(*pair)
        for pair in new:
            self.link(*pair)
            self.affected += pair

    def take_affected(self) -> list[SpanRecord]:
        affected, self.affected = self.affected, []
        return affected

    def have_other_owners(self, first: SpanRecord, second: SpanRecord) -> bool:
        """Whether the names that two reports have from their traces overrule the evidence for their pair."""
        return is_loose(first, second) and owners_differ(self._names(first), self._names(second))

    def undo_across_owners(self, trace: TraceRecord) -> None:
        """Undo the pairs that a trace's names now overrule."""
        for span in self._traces.listed(trace):
            for other in self._traces.duplicates(span):
                if self.have_other_owners(span, other):
                    _unlink(span, other)
                    self.displaced += (span, other)
                    self.affected += (span, other)

    def rivals(self, span: SpanRecord, other: SpanRecord) -> list[SpanRecord]:
        """A span's duplicates that have the same reporter as `other`. A batch has any number of prompts."""
        if not span.duplicates or is_batched_with(other, span):
            return []
        return [each for each in self._traces.duplicates(span) if same_reporter(each, other)]

    def read(self, keys: list[SpanKey]) -> Iterator[SpanRecord]:
        """These reports, a few at a time, since the first is usually the one that is wanted."""
        for first in range(0, len(keys), MAX_DUPLICATES):
            some = keys[first : first + MAX_DUPLICATES]
            self._tx.prefetch((TRACES, [trace for trace, _ in some]))
            yield from filter(None, map(self._traces.find_anywhere, some))

    def _names(self, span: SpanRecord) -> dict[str, str]:
        trace = self._traces.records[span.trace]
        return self._attribution.stated(trace, span, self._attribution.names(trace, span))

    def _drop_rivals(self, span: SpanRecord, other: SpanRecord) -> None:
        for rival in self.rivals(span, other):
            if rival is other:
                continue
            if is_tentative(span, rival) or only_counts_agree(span, rival) or is_doubtful(span, rival):
                _unlink(span, rival)
                self.displaced.append(rival)
                self.affected.append(rival)


def _unlink(first: SpanRecord, second: SpanRecord) -> None:
    for one, gone in ((first, second), (second, first)):
        one.duplicates = tuple(key for key in one.duplicates if key != (gone.trace, gone.id))
