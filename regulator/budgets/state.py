"""A budget's state, as operators see it."""

from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from ..decisions import iso_time
from ..events import SECOND
from ..stores import Transaction
from .accounts import Account
from .rule import Rule

_STANDSTILL = 10 * 365 * 86400


class BudgetState(Struct, frozen=True):
    """One key of one budget in its present window. Amounts are in the budget's `unit`."""

    budget: str
    per: str
    key: str
    unit: str
    limit: Decimal
    spent: Decimal
    reserved: Decimal
    remaining: Decimal
    estimated: Decimal
    """The part of `spent` that stands in for unpriced and unmetered calls."""
    last_request: Decimal
    requests: int
    resets_at: int | None
    seconds_left: float | None
    """At the present burn rate; None where nothing is being spent."""
    shadow: bool

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, with exact amounts as text."""
        fields = {
            name: f"{value:f}" if isinstance(value, Decimal) else value
            for name, value in asdict(self).items()
        }
        return fields | {"resets_at": iso_time(self.resets_at) if self.resets_at else None}


def states(tx: Transaction, rule: Rule, key: str | None, limit: int, now: int) -> list[BudgetState]:
    """A budget's fullest keys in its present window, or the one `key`."""
    if rule.per == "request":
        return []
    ranking = rule.terms("", now).ranking
    if key is None and rule.per != "global":
        accounts = [
            (name.removeprefix(ranking), found) for name, found in tx.top(rule.table, ranking, 0, limit)
        ]
        return [_state(rule, key, found, now) for key, found in accounts if found.requests or found.holds]
    key = rule.own_key(key or "")
    return [_state(rule, key, tx[rule.table][ranking + key], now)]


def _state(rule: Rule, key: str, account: Account, now: int) -> BudgetState:
    limit, reserved, window = rule.limit(key), account.reserved(now), rule.window(now)
    remaining, rate = max(0, limit - account.spent - reserved), account.burn_rate(now)
    return BudgetState(
        budget=rule.name,
        per=rule.per,
        key=key,
        unit=rule.unit,
        limit=rule.shown(limit),
        spent=rule.shown(account.spent),
        reserved=rule.shown(reserved),
        remaining=rule.shown(remaining),
        estimated=rule.shown(account.estimated),
        last_request=rule.shown(account.last),
        requests=account.requests,
        resets_at=window[1] * SECOND if window else None,
        seconds_left=remaining / rate if remaining < rate * _STANDSTILL else None if remaining else 0.0,
        shadow=rule.budget.shadow,
    )
