"""Detaching a user's id from the history. Their spend stays in every total."""

from collections.abc import Sequence

from ..owner_keys import USER
from ..stores.transaction import Transaction
from .records import DAYS, PENDING, QUARTERS, QUARTERS_A_DAY, SpendBucket
from .series import FORGOTTEN, series_key, series_names


def detach(tx: Transaction, day: int, pending: Sequence[str], user: str) -> bool:
    """Put one day's spend of `user` under `forgotten`. False if there was none."""
    tx.prefetch((DAYS, [str(day)]), (PENDING, pending))
    found = [_detach(spend, user) for key in pending for spend in tx[PENDING][key].values()]
    if _detach(tx[DAYS][str(day)], user):
        quarters = [str(quarter) for quarter in range(day * QUARTERS_A_DAY, (day + 1) * QUARTERS_A_DAY)]
        tx.prefetch((QUARTERS, quarters))
        found += [True, *(_detach(tx[QUARTERS][key], user) for key in quarters)]
    return any(found)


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
