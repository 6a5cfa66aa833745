"""Adding the ledger's charges to budgets, and the decisions that follow."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from ..decisions import AnyDecision
from ..events import SECOND
from ..owner_keys import SESSION, UNATTRIBUTED
from ..runtime import log_once
from ..stores.table import Table
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .accounts import Account
from .balance import Balance
from .decisions import alert, exceeded, halted, highest_alert
from .grants import GRANTS
from .rule import Rule, call_names
from .session_budgets import SessionBudgets

_NO_KEY = 'A call names no %s, so the budget "%s" counts it under the shared key "unattributed".'


class Budgets:
    """The budgets within one transaction. Their decisions are yet to be given a session and a span."""

    def __init__(self, tx: Transaction, rules: Sequence[Rule]) -> None:
        self._tx, self.rules = tx, rules
        self._grants, self._accounts = tx[GRANTS], {rule: tx[rule.table] for rule in rules}
        self._acting = [rule for rule in rules if not rule.budget.shadow]

    def balance(self, rule: Rule, key: str, time: int) -> Balance:
        """A key's cap and live account, in the window that holds `time`."""
        grant = self._grants[rule.identity + key]
        terms = rule.terms(time, rule.limit(key) if grant.limit is None else grant.limit)
        if credit := grant.available(terms.ends) if grant.credit and rule.takes_credit else 0:
            terms = rule.terms(time, terms.limit + credit)
        account = Account() if rule.per == "request" else self._accounts[rule][terms.ranking + key]
        if account.slots:
            account.roll(terms, time)
        balance = Balance(rule, key, terms, account, grant, time)
        if account.learned:
            balance.terms = rule.terms(time, balance.own_limit + credit)
        return balance

    def add(self, charge: CostUpdate, state: SessionBudgets, first: bool) -> list[AnyDecision]:
        """Add a charge, or take one back. It is `first` unless it corrects an earlier one."""
        names = call_names(charge.names, charge.session, charge.service, charge.model, charge.provider)
        decisions: list[AnyDecision] = []
        for rule in self.rules:
            waits = charge.undecided and not {*rule.parts}.isdisjoint(charge.undecided)
            if waits or (key := rule.key(names)) is None:
                continue
            time = _rolling_time(charge, rule.rolling * SECOND) if rule.rolling else charge.time
            balance = self.balance(rule, key, time)
            account, terms = balance.account, balance.terms
            if not first and (rule.per == "request" or _is_not_counted(account, charge)):
                continue
            amount = rule.amount(charge.pico + charge.estimated_pico, charge.tokens, charge.calls)
            estimated = charge.estimated_pico or charge.unmetered
            estimated = estimated and rule.amount(charge.estimated_pico, charge.tokens * charge.unmetered, 0)
            if terms.rolling and charge.doubtful and charge.duration > (window := terms.rolling * SECOND):
                # Only a window's share counts. Some window during the run held at least that much.
                amount, estimated = (-(-part * window // charge.duration) for part in (amount, estimated))
            if terms != account.terms or (terms.rolling and first):
                account.adopt(terms)
            if key == UNATTRIBUTED and charge.sign > 0:
                log_once(f"unattributed {rule.name}", logging.WARNING, _NO_KEY, rule.per, rule.name)
            account.add(amount, charge.sign, time, estimated=estimated)
            if rule.per == "request":
                decisions += [exceeded(balance, charge.model)] if amount > terms.limit else []
                continue
            if terms.rolling:
                account.roll(terms, account.last_at)
            if balance.grant.credit:
                balance.use_credit()
            state.count(rule, key, charge.sign)
            if charge.first_charged < account.since or not account.since:
                account.since = charge.first_charged
            if charge.sign > 0 and (
                account.spent > terms.limit or (terms.alerts and account.spent >= terms.alerts[0][1])
            ):
                decisions += _newly_passed(balance, charge, state)
        return decisions

    def prefetch(
        self, keys: Iterable[tuple[Rule, str, int]], *more: tuple[Table[Any], Iterable[str]]
    ) -> None:
        """Read in one round trip the balances of some keys at some times, and any `more` records."""
        if self._tx.source:
            wanted = {(rule, key, rule.ranking(time)) for rule, key, time in keys}
            accounts = [(rule.table, [ranking + key]) for rule, key, ranking in wanted]
            self._tx.prefetch((GRANTS, [rule.identity + key for rule, key, _ in wanted]), *accounts, *more)

    def keys_charged(self, charges: Iterable[object]) -> Iterator[tuple[Rule, str, int]]:
        """The keys that these charges will go to, for `prefetch`."""
        for each in charges if self.rules else ():
            if type(each) is CostUpdate:
                names = call_names(each.names, each.session, each.service, each.model, each.provider)
                yield from ((rule, key, each.time) for rule in self.rules if (key := rule.key(names)))

    def keys_of(self, rule: Rule, state: SessionBudgets, known: Mapping[str, str]) -> list[str]:
        """The accounts of one budget that bear on a session, whose id, user and service are `known`."""
        keys = list(state.keys.get(rule.name, ()))
        named = rule.per == "global" or all(map(known.get, rule.parts))
        if named and (key := rule.key(known)) and key not in keys:
            keys.append(key)
        return [] if rule.per == "request" else keys

    def active(
        self, state: SessionBudgets, known: Mapping[str, str], now: int, lately: float
    ) -> Iterator[AnyDecision]:
        """The decisions that stand for a session. A refusal from before `lately` lapses unless at the cap.

        They are worked out afresh each time, so that a break ends when the window turns or the cap is raised.
        """
        keys = [(rule, key, now) for rule in self._acting for key in self.keys_of(rule, state, known)]
        self.prefetch(keys)
        for rule, key, _ in keys:
            balance, refused = self.balance(rule, key, now), state.refused.get(rule.name)
            spent, terms = balance.account.spent, balance.terms
            if (
                refused
                and spent + refused.amount > terms.limit
                and (refused.time > lately or spent >= terms.limit)
            ):
                yield halted(balance, refused.amount) if refused.stopped else exceeded(balance, refused.model)
            elif spent > terms.limit:
                yield exceeded(balance)
            else:
                yield from highest_alert(balance)

    def reset(self, rule: Rule, key: str, now: int) -> bool:
        """Start a key from zero in the present window. False if it had spent nothing."""
        balance = self.balance(rule, rule.own_key(key), now)
        account, terms, grant = balance.account, balance.terms, balance.grant
        if account.terms:
            if rule.takes_credit:
                grant.credit -= grant.used.pop(terms.ends, 0)
            # Calls in flight keep their reservations. Corrections of earlier calls are ignored from now on.
            fresh = Account(terms, holds=account.holds, resets=account.resets + 1, reset_at=now)
            self._accounts[rule][terms.ranking + balance.key] = fresh
        return account.terms is not None


def _rolling_time(charge: CostUpdate, window: int) -> int:
    """When a charge enters a rolling window.

    A call counts from its end, or one that outlasts the window would never count. An agent's usage was spent
    over its whole run, so it counts from the start, or in a longer run from the middle of the last window.
    """
    time = charge.time + charge.duration
    if charge.doubtful:
        time = time - window // 2 if charge.duration > window else charge.time
    # A sender's clock that is ahead must not move the window past everyone else's calls.
    return min(time, charge.first_charged or time)


def _is_not_counted(account: Account, charge: CostUpdate) -> bool:
    """Whether a correction is of a call from before the account was reset, or before its budget existed."""
    if charge.first_charged <= account.reset_at:
        return True
    return charge.sign < 0 and (charge.first_charged < account.since or not account.since)


def _newly_passed(balance: Balance, charge: CostUpdate, state: SessionBudgets) -> list[AnyDecision]:
    """The decisions for the thresholds and the cap that a session has not been told it has passed."""
    rule, terms, account = balance.rule, balance.terms, balance.account
    raised = [name for name, at in terms.alerts if account.spent >= at and name not in account.alerted]
    account.alerted += raised
    unnamed = rule.per == SESSION and SESSION not in charge.names
    if unnamed and account.spent <= rule.highest > rule.limit(balance.key):
        return []  # The session that the trace has yet to name may have a higher cap.
    decisions = [alert(balance, name) for name in raised if state.announce(balance, name)]
    if account.spent > terms.limit and rule.enforces:
        decision = exceeded(balance, charge.model)
        if state.announce(balance, decision.kind):
            decisions.append(decision)
    return decisions
