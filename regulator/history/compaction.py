"""Adding pending records to their quarter hours and days, where the number of series is bounded."""

from collections import defaultdict
from collections.abc import Sequence

from ..config.history import History
from ..events import SECOND
from ..stores.transaction import Transaction
from .forgetting import detach_late
from .records import BY_AGE, DAYS, PENDING, QUARTERS, Day, SpendBucket
from .series import overflow_key

_PENDING_SECONDS = 300
_BATCH = 2000
"""The pending records that one transaction takes. So many are compacted at once, however young."""
_MAX_OVERFLOW_SERIES = 1000


def pending_by_day(tx: Transaction) -> dict[int, list[str]]:
    """The keys of all pending records, oldest first."""
    days: defaultdict[int, list[str]] = defaultdict(list)
    for key in tx.ranked_keys(PENDING, BY_AGE):
        days[int(key.partition(":")[0])].append(key)
    return days


def due(tx: Transaction, now: int) -> list[tuple[int, list[str]]]:
    """The batches to compact now, each with its day. A large day is costly to rewrite, so this is seldom."""
    old = tx.ranked_keys(PENDING, BY_AGE, up_to=now // SECOND - _PENDING_SECONDS, limit=1)
    if not (old or tx.ranked_keys(PENDING, BY_AGE, offset=_BATCH, limit=1)):
        return []
    return [
        (day, keys[start : start + _BATCH])
        for day, keys in pending_by_day(tx).items()
        for start in range(0, len(keys), _BATCH)
    ]


def compact(tx: Transaction, number: int, keys: Sequence[str], settings: History) -> None:
    """Move pending records of one day. Those that another process has moved meanwhile read as empty."""
    tx.prefetch((PENDING, keys))
    pending, gathered = tx[PENDING], defaultdict[int, SpendBucket](SpendBucket)
    for key in keys:
        for quarter, spend in pending[key].items():
            gathered[quarter].add_all(spend, {})
        pending[key] = {}
    if not gathered:
        return
    day = tx[DAYS][str(number)]
    tx.prefetch((QUARTERS, map(str, gathered)))
    written = day.keep_for(settings.keep, tx.now)
    for quarter, spend in gathered.items():
        detach_late(day, quarter, spend)
        record, renamed = tx[QUARTERS][str(quarter)], _overflow(day, spend, settings.max_series)
        record.expires = written + int(min(settings.keep_hours, settings.keep))
        record.add_all(spend, renamed)
        day.add_all(spend, renamed)


def _overflow(day: Day, spend: SpendBucket, limit: int) -> dict[str, str]:
    """Where each series goes that the day has no room for. A withdrawal goes where its charge went."""
    known = day.counters
    new = [series for series in spend.series() if series not in known]
    room = 0 if day.full else max(0, limit - len(known))
    if len(new) <= room:
        return {}
    day.full = True
    new.sort(key=lambda series: spend.counters.get(series, ()), reverse=True)  # The most expensive stay.
    renamed, added = dict[str, str](), set(new[:room])
    for series in new[room:]:
        other = overflow_key(series, keep_model=True)
        if not (other in known or other in added or len(known) + len(added) < limit + _MAX_OVERFLOW_SERIES):
            other = overflow_key(series, keep_model=False)
        if other not in known:
            added.add(other)
        renamed[series] = other
    return renamed
