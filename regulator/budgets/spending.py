"""Adding the ledger's charges to budgets, and the decisions that follow."""

from collections.abc import Iterator, Mapping, Sequence

from ..decisions import AnyDecision
from ..events import SESSION
from ..stores.table import Table
from ..stores.transaction import Transaction
from ..updates import CostUpdate
from .accounts import Account, Terms
from .decisions import alert, exceeded, figure, halted
from .rule import Rule, call_names
from .session_budgets import SessionBudgets


class Budgets:
    """The budgets within one transaction. Their decisions are yet to be given a session and a span."""

    def __init__(self, tx: Transaction, rules: Sequence[Rule]) -> None:
        self._tx, self.rules = tx, rules
        self._accounts = [(rule, tx[rule.table]) for rule in rules]

    def add(self, charge: CostUpdate, state: SessionBudgets, *, first: bool) -> list[AnyDecision]:
        """Add a charge, or take one back. It is `first` unless it corrects an earlier one."""
        names = call_names(charge.names, charge.session, charge.service, charge.model, charge.provider)
        decisions: list[AnyDecision] = []
        for rule, accounts in self._accounts:
            if rule.per in charge.undecided or (key := rule.key(names)) is None:
                continue
            amount = rule.amount(charge.pico + charge.estimated_pico, charge.tokens, charge.calls)
            estimated = charge.estimated_pico or charge.unmetered
            estimated = estimated and rule.amount(charge.estimated_pico, charge.tokens * charge.unmetered, 0)
            if rule.per == "request":
                if first and amount > rule.limit(key):
                    alone = Account(spent=amount, estimated=estimated)
                    decisions.append(exceeded(rule, key, alone, charge.time, charge.model))
                continue
            terms = rule.terms(key, charge.time)
            account = accounts[terms.ranking + key]
            if not first and _is_not_counted(account, charge):
                continue
            account.terms = terms
            account.add(amount, charge.sign, charge.time, estimated=estimated)
            state.count(rule, key, charge.sign)
            if charge.first_charged < account.since or not account.since:
                account.since = charge.first_charged
            if charge.sign > 0 and (terms.alerts or account.spent > terms.limit):
                decisions += _newly_passed(rule, key, terms, account, charge, state)
        return decisions

    def account(self, rule: Rule, key: str, now: int) -> tuple[Terms, Account]:
        """A key's account in the present window."""
        terms = rule.terms(key, now)
        return terms, self._tx[rule.table][terms.ranking + key]

    def prefetch(self, keys: Sequence[tuple[Rule, str]], now: int) -> None:
        self._tx.prefetch(*((rule.table, [rule.terms(key, now).ranking + key]) for rule, key in keys))

    def accounts_for(self, charges: Sequence[object]) -> list[tuple[Table[Account], set[str]]]:
        """The accounts that these charges will change."""
        calls = [
            (call_names(each.names, each.session, each.service, each.model, each.provider), each.time)
            for each in (charges if self.rules else ())
            if isinstance(each, CostUpdate)
        ]
        return [
            (
                rule.table,
                {rule.terms(key, time).ranking + key for names, time in calls if (key := rule.key(names))},
            )
            for rule in self.rules
        ]

    def keys_of(self, rule: Rule, state: SessionBudgets, known: Mapping[str, str]) -> list[str]:
        """The accounts of one budget that bear on a session, whose id, user and service are `known`."""
        keys = list(state.keys.get(rule.name, ()))
        if (rule.per == "global" or known.get(rule.per)) and (key := rule.key(known)) and key not in keys:
            keys.append(key)
        return [] if rule.per == "request" else keys

    def active(
        self, state: SessionBudgets, known: Mapping[str, str], now: int, lately: float
    ) -> Iterator[AnyDecision]:
        """Worked out afresh each time, so that a break ends when the window turns or the cap is raised.

        A refusal from before `lately` has lapsed, unless the cap is still reached.
        """
        rules = [rule for rule in self.rules if not rule.budget.shadow]
        keys = [(rule, key) for rule in rules for key in self.keys_of(rule, state, known)]
        self.prefetch(keys, now)
        for rule, key in keys:
            (terms, account), refused = self.account(rule, key, now), state.refused.get(rule.name)
            spent, limit = account.spent, terms.limit
            if refused and spent + refused.amount > limit and (refused.time > lately or spent >= limit):
                if refused.stopped:
                    yield halted(rule, key, account, now, needed=figure(rule, refused.amount))
                else:
                    yield exceeded(rule, key, account, now, refused.model)
            elif spent > limit:
                yield exceeded(rule, key, account, now)
            elif account.terms and (passed := [name for name, at in terms.alerts if spent >= at]):
                yield alert(rule, key, account, now, passed[-1])

    def reset(self, rule: Rule, key: str, now: int) -> bool:
        """Start a key from zero in the present window. False if it had spent nothing."""
        key = rule.own_key(key)
        terms, account = self.account(rule, key, now)
        # Calls in flight keep their reservations. Corrections of earlier calls are ignored from now on.
        fresh = Account(terms, holds=account.holds, resets=account.resets + 1, reset_at=now)
        self._tx[rule.table][terms.ranking + key] = fresh if account.terms else account
        return account.terms is not None


def _is_not_counted(account: Account, charge: CostUpdate) -> bool:
    """Whether a correction is of a call from before the account was reset, or before its budget existed."""
    if charge.first_charged <= account.reset_at:
        return True
    return charge.sign < 0 and (charge.first_charged < account.since or not account.since)


def _newly_passed(
    rule: Rule, key: str, terms: Terms, account: Account, charge: CostUpdate, state: SessionBudgets
) -> list[AnyDecision]:
    raised = [name for name, at in terms.alerts if account.spent >= at and name not in account.alerted]
    account.alerted += raised
    if rule.per == SESSION and SESSION not in charge.names and account.spent <= rule.highest != terms.limit:
        return []  # The session that the trace has yet to name may have a higher cap.
    decisions = [
        alert(rule, key, account, charge.time, name)
        for name in raised
        if state.announce(rule, key, terms, account, name)
    ]
    if account.spent > terms.limit and rule.enforces:
        decision = exceeded(rule, key, account, charge.time, charge.model)
        if state.announce(rule, key, terms, account, decision.kind):
            decisions.append(decision)
    return decisions
