"""Adding up the history for a period, a grouping and a filter."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import Final

from msgspec import Struct

from ..counters import Counters, total
from ..filters import Canonical, query_matcher
from ..owner_keys import AGENT, MODEL, PROVIDER, SERVICE, USER
from .periods import CALENDAR, QueryError, ReportPeriod
from .reading import HistoryReader
from .records import Avoidable
from .series import APPROXIMATE, OVERFLOWED, series_names

BUILT_IN: Final = (*CALENDAR, SERVICE, "agent", PROVIDER, MODEL, USER)
"""The names that every call can be grouped by."""
MAX_ROWS = 500_000
_UNSUMMED_ROWS: Final = 200_000

Where = Mapping[str, str | Sequence[str]]
Group = tuple[str | None, ...]


class Sums(Struct):
    """What the history holds for one question."""

    groups: dict[Group, Counters] = {}
    """By the values of the names that were asked for."""
    avoidable: dict[tuple[str, str, str, str], Avoidable] = {}
    """By cause, service, agent and model."""
    names: set[str] = set()
    """The names and marks that any series in the period has, whether or not it passed the filter."""
    not_kept: set[str] = set()
    """The attributes that were asked for, and that some of the spend was recorded without."""
    rounded: bool = False
    backfilled: bool = False
    overflowed: bool = False


def read_names(given: Iterable[str]) -> list[str]:
    """Names to group by, each once, from texts that may hold several between commas."""
    return list(dict.fromkeys(filter(None, (name.strip() for text in given for name in text.split(",")))))


def read_where(given: Iterable[str]) -> dict[str, list[str]]:
    """A filter from texts of the form `NAME=VALUE`."""
    where: dict[str, list[str]] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not (name.strip() and equals):
            raise QueryError(f'where: "{text}" is not of the form NAME=VALUE, as in user=ann')
        where.setdefault(name.strip(), []).append(value)
    return where


def add_up(
    reader: HistoryReader, period: ReportPeriod, by: Sequence[str], where: Where, canonical: Canonical
) -> Sums:
    """Sum the period's spend that passes `where`, grouped `by` those names.

    For speed, each series is parsed once, and a group's rows are listed first and summed in bulk.
    """
    sums, passes = Sums(), _filter(where, canonical)
    units, named = [name for name in by if name in CALENDAR], [name for name in by if name not in CALENDAR]
    attributes = {*by, *where}.difference(BUILT_IN, [AGENT])
    stored = [_stored_name(name) for name in named]

    @cache
    def bucket(quarter: int) -> Group:
        return tuple(CALENDAR[unit](period.local(quarter)) for unit in units)

    @cache
    def select(series: str) -> tuple[Group, tuple[str, str, str]] | None:
        names = series_names(series)
        sums.names.update(names)
        sums.overflowed |= OVERFLOWED in names
        if where and not passes(names):
            return None
        sums.backfilled |= APPROXIMATE in names
        caller = (names.get(SERVICE, ""), names.get(AGENT, ""), names.get(MODEL, ""))
        return tuple(map(names.get, stored)), caller

    rows = defaultdict[Group, defaultdict[Group, list[Sequence[int]]]](lambda: defaultdict(list))
    avoidable = defaultdict[str, defaultdict[tuple[str, str, str], Avoidable]](lambda: defaultdict(Avoidable))
    unsummed = count = 0
    slices = reader.slices(period.start, period.end, lambda first, last: bucket(first) == bucket(last))
    for quarter, spend, rounded in slices:
        sums.rounded |= rounded
        if spend.counters:
            sums.not_kept |= attributes.difference(spend.attributes)
        groups = rows[bucket(quarter)]
        count -= len(groups)
        for series, counters in spend.counters.items():
            if selected := select(series):
                groups[selected[0]].append(counters)
        if (count := count + len(groups)) > MAX_ROWS:
            raise QueryError(f"by: this gives over {MAX_ROWS:,} rows; shorten the period, or add a filter")
        for cause, by_series in spend.avoidable.items():
            by_caller = avoidable[cause]
            for series, found in by_series.items():
                if selected := select(series):
                    by_caller[selected[1]].add(found.pico, found.calls, found.session)
        if (unsummed := unsummed + len(spend.counters)) > _UNSUMMED_ROWS:
            unsummed = 0
            for listed in (listed for groups in rows.values() for listed in groups.values() if listed[1:]):
                listed[:] = [total(listed)]

    order = [(units + named).index(name) for name in by]
    for times, groups in rows.items():
        for values, listed in groups.items():
            if any(counters := total(listed) if len(listed) > 1 else Counters(*listed[0])):
                sums.groups[tuple(map((times + values).__getitem__, order))] = counters
    sums.avoidable = {
        (cause, *caller): found
        for cause, by_caller in avoidable.items()
        for caller, found in by_caller.items()
    }
    return sums


def _stored_name(name: str) -> str:
    return AGENT if name == "agent" else name


def _filter(where: Where, canonical: Canonical) -> Callable[[Mapping[str, str]], bool]:
    """A series passes if each name has one of its values."""
    wanted = [
        (_stored_name(name), query_matcher(name, [values] if isinstance(values, str) else values, canonical))
        for name, values in where.items()
    ]
    return lambda names: all(matches(names.get(name, "")) for name, matches in wanted)
