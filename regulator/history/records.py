"""What the history stores.

Each commit appends a record of its own to `PENDING`, so writers never read the history or wait for each
other. Compaction later adds those records to their quarter hour's and their day's. Quarter hours, which
suit every time zone, expire first, and so old spend is kept by UTC day.
"""

from collections.abc import Sequence
from typing import Final

from msgspec import Struct

from ..counters import total
from ..events import SECOND
from ..stores.table import MIB, Lifetimes, Placement, Table

QUARTER_SECONDS: Final = 900
QUARTER: Final = QUARTER_SECONDS * SECOND
QUARTERS_A_DAY: Final = 96


class Avoidable(Struct, array_like=True, gc=False):
    """What one cause cost in one series."""

    pico: int = 0
    calls: int = 0
    session: str = ""
    """An example."""

    def add(self, pico: int, calls: int, session: str) -> None:
        """Add an amount. Its session becomes the example if it cost at least the mean for a call."""
        if pico > 0 and (pico * self.calls >= self.pico * calls or self.pico <= 0):
            self.session = session or self.session
        self.pico += pico
        self.calls += calls


class SpendBucket(Struct, omit_defaults=True, gc=False):
    """The spend of a quarter hour or a day, by series."""

    counters: dict[str, tuple[int, ...]] = {}
    avoidable: dict[str, dict[str, Avoidable]] = {}
    """By `kind:tool`, and then by series."""
    attributes: tuple[str, ...] = ()
    """Those that the history was keeping whenever any of its counters were recorded."""
    full: bool = False
    """A day has had as many series as it may. It takes no new one, even if some have since gone."""
    expires: int = 0
    """In seconds since the Unix epoch."""

    def series(self) -> set[str]:
        """Every series that has counters or avoidable spend."""
        return set(self.counters).union(*self.avoidable.values())

    def add(self, series: str, counters: Sequence[int]) -> None:
        """Add to a series. One that comes to zero is removed."""
        known = self.counters.get(series)
        self.counters[series] = summed = tuple(total((known, counters)) if known else counters)
        if not any(summed):
            del self.counters[series]

    def add_avoidable(self, cause: str, series: str, pico: int, calls: int, session: str) -> None:
        """Add to what a cause cost in a series. One that comes to zero is removed."""
        by_series = self.avoidable.get(cause) or self.avoidable.setdefault(cause, {})
        found = by_series.get(series) or by_series.setdefault(series, Avoidable())
        found.add(pico, calls, session)
        if not (found.pico or found.calls):
            del by_series[series]

    def add_all(self, other: "SpendBucket", renamed: dict[str, str]) -> None:
        """Add another record. The series in `renamed` go to another series."""
        if not self.counters:
            self.attributes = other.attributes
        elif other.counters and other.attributes != self.attributes:
            self.attributes = tuple(name for name in self.attributes if name in other.attributes)
        for series, counters in other.counters.items():
            self.add(renamed.get(series, series), counters)
        for cause, by_series in other.avoidable.items():
            for series, found in by_series.items():
                self.add_avoidable(cause, renamed.get(series, series), found.pico, found.calls, found.session)


class Day(SpendBucket, omit_defaults=True, gc=False):
    """The spend of one UTC day."""

    number: int = 0
    """Days since the Unix epoch."""
    forgotten: dict[str, int] = {}
    """By a hash of a user's id, the last quarter hour whose spend of theirs goes under `forgotten`."""

    def keep_for(self, seconds: float, now: int) -> int:
        """Renew the day's lifetime, and return the second from which it counts."""
        # Spans that come late are kept as long as any others.
        start = max(now // SECOND, (self.number + 1) * QUARTERS_A_DAY * QUARTER_SECONDS)
        self.expires = start + int(seconds)
        return start


def _place_pending(quarters: dict[int, SpendBucket], lifetimes: Lifetimes) -> Placement:
    return None if quarters else 0, BY_AGE, lifetimes.now


def _place_quarter(quarter: SpendBucket, lifetimes: Lifetimes) -> Placement:
    return max(0, quarter.expires - lifetimes.now), None, 0


def _place_day(day: Day, lifetimes: Lifetimes) -> Placement:
    return max(0, day.expires - lifetimes.now), BY_DAY, day.number


BY_AGE: Final = "history-pending"
BY_DAY: Final = "history-days"

PENDING = Table("hp", dict[int, SpendBucket], lambda _: {}, _place_pending, capacity=None)
"""One commit's spend on one day, by quarter hour. The key is the day's number, a colon and a random part."""
QUARTERS = Table("hq", SpendBucket, lambda _: SpendBucket(), _place_quarter, capacity=16 * MIB)
"""By quarter hours since the Unix epoch."""
DAYS = Table(
    "hd",
    Day,
    lambda number: Day(number=int(number)),
    _place_day,
    capacity=64 * MIB,
    warning="The memory store is full, so it forgets its oldest spend history. Use SQLite to keep that.",
)
