"""Detaching a user's id from the history. Their spend stays in every total.

Writers never read the history, so a late span still charges and withdraws under the old id. Each day
therefore notes whom it has forgotten, and pending records are changed to match as they are read or compacted.
"""

from collections.abc import Mapping, Sequence

from xxhash import xxh3_64_hexdigest

from ..config.history import History
from ..owner_keys import USER
from ..stores.transaction import Transaction
from .records import DAYS, PENDING, QUARTER, QUARTERS, QUARTERS_A_DAY, Day, SpendBucket
from .series import FORGOTTEN, series_key, series_names


def days_to_detach(days: Mapping[int, Sequence[str]], now: int) -> dict[int, Sequence[str]]:
    """A reader's `days`, and today even if it has no spend, since a call may be under way."""
    return {now // QUARTER // QUARTERS_A_DAY: (), **days}


def detach(tx: Transaction, number: int, pending: Sequence[str], user: str, settings: History) -> bool:
    """Put one day's spend of `user` under `forgotten`, with any still to come. False if there was none."""
    tx.prefetch((DAYS, [str(number)]), (PENDING, pending))
    day, first, present = tx[DAYS][str(number)], number * QUARTERS_A_DAY, tx.now // QUARTER
    records = [item for key in pending for item in tx[PENDING][key].items()]
    if compacted := _detach(day, user):
        quarters = range(first, first + QUARTERS_A_DAY)
        tx.prefetch((QUARTERS, map(str, quarters)))
        records += [(quarter, tx[QUARTERS][str(quarter)]) for quarter in quarters]
    moved = [quarter for quarter, spend in records if _detach(spend, user)]
    # The spans of yesterday's calls may still be on their way, or have yet to name their user.
    if compacted or moved or first <= present < first + 2 * QUARTERS_A_DAY:
        # A sender's clock that is ahead puts spend after the present.
        day.forgotten[_hashed(user)] = max(present, day.forgotten.get(_hashed(user), 0), *moved)
        if not day.expires:
            day.keep_for(settings.keep, tx.now)
    return compacted or bool(moved)


def detach_late(day: Day, quarter: int, spend: SpendBucket) -> None:
    """Take the users that its day has forgotten out of a pending record."""
    if day.forgotten:
        for user in {series_names(key).get(USER) for key in spend.series()}:
            if user and quarter <= day.forgotten.get(_hashed(user), -1):
                _detach(spend, user)


def _hashed(user: str) -> str:
    return xxh3_64_hexdigest(user.encode(errors="replace"))


def _detach(spend: SpendBucket, user: str) -> bool:
    """Move a user's series in one record to `forgotten`. False if it had none."""
    stored = series_key({USER: user}).lstrip("|")
    candidates = [key for key in spend.series() if stored in key]
    theirs = {key: names for key in candidates if (names := series_names(key)).get(USER) == user}
    for key, names in theirs.items():
        # An attribute such as `enduser.id` may hold the id too.
        anonymous = series_key({name: FORGOTTEN if value == user else value for name, value in names.items()})
        if counters := spend.counters.pop(key, None):
            spend.add(anonymous, counters)
        for cause, by_series in spend.avoidable.items():
            if found := by_series.pop(key, None):
                spend.add_avoidable(cause, anonymous, found.pico, found.calls, "")
    return bool(theirs)
