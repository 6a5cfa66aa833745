"""Recording that two reports are of one call. Each lists the other among its `duplicates`."""

from collections.abc import Iterator

from ..stores.transaction import Transaction
from .duplicates import is_batched_with, is_tentative, rank
from .records import TRACES, SpanKey, SpanRecord
from .traces import Traces

MAX_DUPLICATES = 8


class Links:
    """The lists collect what follows from new links. `Pairing.place` works through them."""

    def __init__(self, tx: Transaction, traces: Traces) -> None:
        self._tx, self._traces = tx, traces
        self.affected: list[SpanRecord] = []
        """Reports whose charges may now differ."""
        self.displaced: list[SpanRecord] = []
        """Reports that have lost a partner to a likelier one, and must look for another."""
        self.newly_metered: list[SpanRecord] = []
        """Reports with no usage that now have a duplicate with usage."""

    def link(self, first: SpanRecord, second: SpanRecord) -> None:
        """Pair two reports. Each gives up a rival of the other that it was paired with only by time."""
        if first.duplicates or second.duplicates:
            self._displace(first, second)
            self._displace(second, first)
        loser, winner = sorted((first, second), key=rank)
        for span, other in ((loser, winner), (winner, loser)):
            key = (other.trace, other.id)
            # However many duplicates there are, a loser must know of one that beats it.
            if key not in span.duplicates and (span is loser or len(span.duplicates) < MAX_DUPLICATES):
                span.duplicates = (*span.duplicates[: MAX_DUPLICATES - 1], key)
        if loser.cost and winner.cost and winner.cost.metered and not loser.cost.metered:
            self.newly_metered.append(loser)

    def rivals(self, span: SpanRecord, other: SpanRecord) -> list[SpanRecord]:
        """A span's duplicates that have the same reporter as `other`. A batch has any number of prompts."""
        if not span.duplicates or is_batched_with(other, span):
            return []
        known = self._traces.duplicates(span)
        return [each for each in known if each.source == other.source and each.scope == other.scope]

    def read(self, keys: list[SpanKey]) -> Iterator[SpanRecord]:
        """These reports, a few at a time, since the first is usually the one that is wanted."""
        for first in range(0, len(keys), MAX_DUPLICATES):
            some = keys[first : first + MAX_DUPLICATES]
            self._tx.prefetch((TRACES, [trace for trace, _ in some]))
            yield from filter(None, map(self._traces.find_anywhere, some))

    def _displace(self, span: SpanRecord, other: SpanRecord) -> None:
        for rival in self.rivals(span, other):
            if rival is not other and is_tentative(span, rival):
                for one, gone in ((span, rival), (rival, span)):
                    one.duplicates = tuple(key for key in one.duplicates if key != (gone.trace, gone.id))
                self.displaced.append(rival)
                self.affected.append(rival)
