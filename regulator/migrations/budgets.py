"""Format 1's accounts and reservations. A model's accounts are merged under its canonical name."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..budgets.accounts import ACCOUNTS, KEPT_AFTER_WINDOW, SESSION_ACCOUNTS, Account, Hold, Terms
from ..budgets.reservations import RESERVATIONS, Reservation
from ..events import SECOND
from ..ledger.records import TRACES, TraceRecord
from ..owner_keys import MODEL, SESSION
from ..stores.backend import Write
from .conversion import Conversion
from .format_1 import OldAccount, OldReservation

_AFTER_NAME = re.compile(r":(.+?):(?:usd|tokens|calls):(?:(?:hour|day|week|month):(-?\d+))?:", re.S)


class _AccountKey(NamedTuple):
    budget: str
    per: str
    window_start: int | None
    ranking: str
    key: str
    """As it is in the present format."""


def convert(conversion: Conversion) -> Iterator[Write]:
    """The writes for all accounts and reservations."""
    models: dict[_AccountKey, list[tuple[str, OldAccount, int | None]]] = {}
    for stored in conversion.scan("a:", OldAccount):
        where = _parse(conversion, stored[0])
        conversion.per[where.budget] = where.per
        if where.per == MODEL:
            models.setdefault(where, []).append(stored)
        else:
            yield from _account(conversion, where, [stored])
    for where, parts in models.items():
        yield from _account(conversion, where, parts)

    for name, old, ttl in conversion.scan("r:", OldReservation):
        held = [_parse(conversion, account) for account, *_ in old.holds]
        reservation = Reservation(
            old.names, old.service, old.model, old.provider, old.usage, old.trace_id, old.span_id, old.time,
            [(where.per == SESSION, where.ranking + where.key) for where in held],
        )  # fmt: skip
        yield from conversion.write(RESERVATIONS, name, reservation, ttl)
        if old.span_id:
            # The trace may have no span yet. If it has, this record is replaced when traces are converted.
            trace = TraceRecord(old.trace_id, [], guarded=True)
            yield from conversion.write(TRACES, old.trace_id, trace, ttl)


def _parse(conversion: Conversion, account: str) -> _AccountKey:
    length, _, rest = account.partition(":")
    found = _AFTER_NAME.match(rest, int(length))
    assert found
    per, key = found[1], rest[found.end() :]
    return _AccountKey(
        rest[: int(length)],
        per,
        int(found[2]) if found[2] else None,
        f"{length}:{rest[: found.end()]}",
        conversion.policy.prices.canonical(key) if per == MODEL else key,
    )


def _account(
    conversion: Conversion, where: _AccountKey, parts: list[tuple[str, OldAccount, int | None]]
) -> Iterator[Write]:
    """One account from the old ones that now share its key."""
    olds = [old for _, old, _ in parts]
    account = Account(_terms(conversion, where, *max(parts, key=lambda part: part[1].spent)), since=1)
    for old in olds:
        account.add(old.recent, 1, old.last_at, estimated=0)  # Only to add up the burn rates.
        account.holds |= {name: Hold(*held) for name, held in old.holds.items()}
        account.alerted += [name for name in old.alerted if name not in account.alerted]
    account.spent = sum(old.spent for old in olds)
    account.estimated = sum(old.estimated for old in olds)
    account.requests = sum(old.requests for old in olds)
    account.last = max(olds, key=lambda old: old.last_at).last
    account.first_at = min((old.first_at for old in olds if old.first_at), default=0)
    account.resets = max(old.resets for old in olds)
    if all(old.resets for old in olds):
        # Format 1 has no time for a reset, but no call since then started before `first_at`.
        account.reset_at = min(account.first_at or conversion.now, conversion.now) - 1
    ttls = [ttl for _, _, ttl in parts if ttl]
    table = SESSION_ACCOUNTS if where.per == SESSION else ACCOUNTS
    return conversion.write(table, where.ranking + where.key, account, max(ttls, default=None))


def _terms(conversion: Conversion, where: _AccountKey, name: str, old: OldAccount, ttl: int | None) -> Terms:
    """An account's terms, which format 1 did not store."""
    for rule in conversion.policy.rules:
        if rule.name == where.budget:
            terms = rule.terms((where.window_start or 0) * SECOND, rule.limit(where.key))
            if terms.ranking == where.ranking:
                return terms
    # This config lacks the budget. Until the next charge, the account's rank and lifetime tell its terms.
    share = conversion.old.rank(where.ranking, "a:" + name)
    ends = 0 if where.window_start is None else conversion.lifetimes.now + (ttl or 0) - KEPT_AFTER_WINDOW
    return Terms(where.ranking, ends, round(old.spent / share) if share else 0, ())
