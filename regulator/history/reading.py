"""Reading the history one day at a time. Only for use in a store's `view`."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..stores.transaction import Transaction
from .compaction import pending_by_day
from .forgetting import detach_late
from .records import BY_DAY, DAYS, PENDING, QUARTERS, QUARTERS_A_DAY, SpendBucket


class Slice(NamedTuple):
    """Spend that lies within one quarter hour, or within one day and is placed at its noon."""

    quarter: int
    spend: SpendBucket
    rounded: bool = False
    """Its day had to be split, but is no longer kept by quarter hour."""


class HistoryReader:
    """Reads compacted and pending records as one history."""

    def __init__(self, tx: Transaction) -> None:
        self._tx, pending = tx, pending_by_day(tx)
        compacted = map(int, tx.ranked_keys(DAYS, BY_DAY))
        self.days = {day: pending.get(day, []) for day in sorted({*compacted, *pending})}
        """The number of each day that has any spend, in order, with the keys of its pending records."""

    def slices(self, start: int, end: int, uniform: Callable[[int, int], bool]) -> Iterator[Slice]:
        """The spend from quarter hour `start` until before `end`.

        `uniform` is given a day's first and last quarter hour, and says if the day may be read as a whole.
        """
        for day in self.days:
            first, following = day * QUARTERS_A_DAY, (day + 1) * QUARTERS_A_DAY
            if first < end and start < following:
                whole = start <= first and following <= end and uniform(first, following - 1)
                yield from (found for found in self._day(day, whole=whole) if start <= found.quarter < end)

    def _day(self, number: int, *, whole: bool) -> Iterator[Slice]:
        first, pending = number * QUARTERS_A_DAY, self.days[number]
        quarters = [] if whole else [str(quarter) for quarter in range(first, first + QUARTERS_A_DAY)]
        tx = Transaction(self._tx.source)  # One for each day, so that only one day is in memory.
        # One read shows one moment, so a pending record that is being compacted counts exactly once.
        tx.prefetch((DAYS, [str(number)]), (QUARTERS, quarters), (PENDING, pending))
        day, parts = tx[DAYS][str(number)], [Slice(int(key), tx[QUARTERS][key]) for key in quarters]
        for quarter, spend in (item for key in pending for item in tx[PENDING][key].items()):
            detach_late(day, quarter, spend)
            yield Slice(quarter, spend)
        if whole or _size(day) != sum(_size(part.spend) for part in parts):
            yield Slice(first + QUARTERS_A_DAY // 2, day, rounded=not whole)
        else:
            yield from (part for part in parts if part.spend.counters)


def _size(spend: SpendBucket) -> int:
    """A sum that differs if any record of a day is missing."""
    return sum(map(sum, spend.counters.values()))
