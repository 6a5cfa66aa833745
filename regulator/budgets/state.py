"""A budget's state, as operators see it."""

from decimal import Decimal
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from ..decisions import iso_time
from ..stores import Transaction
from .balance import Balance
from .rule import Rule
from .spending import Budgets

_LONGEST_FORECAST = 10 * 365 * 86400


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
    credit: Decimal = Decimal(0)
    """The part of `limit` that is credit."""
    limit_is_set: bool = False
    """An operator has set this key's limit, in place of the config's."""
    window: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """As JSON values, with exact amounts as text."""
        fields = {
            name: f"{value:f}" if isinstance(value, Decimal) else value
            for name, value in asdict(self).items()
        }
        return fields | {"resets_at": iso_time(self.resets_at) if self.resets_at else None}


def states(
    tx: Transaction, budgets: Budgets, rule: Rule, key: str | None, offset: int, limit: int, now: int
) -> list[BudgetState]:
    """A page of a budget's fullest keys in its present window, or the one `key`."""
    if rule.per == "request":
        return []
    if key is not None or rule.per == "global":
        return [] if offset else [_state(budgets.balance(rule, rule.own_key(key or ""), now))]
    ranking = rule.ranking(now)
    keys = [(rule, name.removeprefix(ranking), now) for name, _ in tx.top(rule.table, ranking, offset, limit)]
    budgets.prefetch(keys)
    return [_state(budgets.balance(*each)) for each in keys]


def _state(balance: Balance) -> BudgetState:
    rule, account, limit, now = balance.rule, balance.account, balance.terms.limit, balance.time
    reserved = account.reserved(now)
    remaining, rate = max(0, limit - account.spent - reserved), account.burn_rate(now)
    return BudgetState(
        budget=rule.name,
        per=rule.per,
        key=balance.key,
        unit=rule.unit,
        limit=rule.shown(limit),
        spent=rule.shown(account.spent),
        reserved=rule.shown(reserved),
        remaining=rule.shown(remaining),
        estimated=rule.shown(account.estimated),
        last_request=rule.shown(account.last),
        requests=account.requests,
        resets_at=balance.resets_at(),
        seconds_left=remaining / rate if remaining < rate * _LONGEST_FORECAST else None if remaining else 0.0,
        shadow=rule.budget.shadow,
        credit=rule.shown(limit - balance.own_limit),
        limit_is_set=balance.grant.limit is not None,
        window=rule.budget.window,
    )
