"""What an operator can change in a ledger, and the audit trail of those changes."""

import secrets
from collections.abc import Sequence
from decimal import Decimal, InvalidOperation
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import asdict

from .budgets.balance import Balance
from .budgets.rule import Rule
from .config.budgets import split_key
from .decisions import OPERATOR_STOP, CircuitBreak, iso_time
from .events import SECOND
from .ids import bounded
from .owner_keys import SESSION
from .pipeline import Pipeline
from .sessions.stopped import set_break
from .stores import Transaction
from .stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table

Amount = Decimal | int | float | str

_MAX_AMOUNT: Final = {"usd": 10**9, "tokens": 10**15, "calls": 10**15}
_AUDIT_SECONDS = 400 * 86400
_BY_TIME = "audit"
_CREDITS_BY_TIME = "credits"


class UnknownBudgetError(ValueError):
    """No budget has this name."""


class AuditEntry(Struct, frozen=True, omit_defaults=True, gc=False):
    """One change by an operator."""

    time: int = 0
    action: str = ""
    """`limit`, `credit`, `reset`, `stop` or `lift`."""
    budget: str = ""
    key: str = ""
    session: str = ""
    amount: str = ""
    """The new limit or the credit, exactly. Empty for a limit that was removed."""
    id: str = ""
    by: str = ""
    """Who or what asked, as the caller gave it."""

    def to_dict(self) -> dict[str, Any]:
        """As JSON values."""
        return asdict(self) | {"time": iso_time(self.time)}


def _place_entry(entry: AuditEntry, _: Lifetimes) -> Placement:
    return (_AUDIT_SECONDS, _BY_TIME, entry.time / SECOND) if entry.time else NOT_STORED


def _place_credit(entry: AuditEntry, _: Lifetimes) -> Placement:
    return (None, _CREDITS_BY_TIME, entry.time / SECOND) if entry.time else NOT_STORED


AUDIT = Table("au", AuditEntry, lambda _: AuditEntry(), _place_entry, capacity=8 * MIB)
CREDITS = Table("cr", AuditEntry, lambda _: AuditEntry(), _place_credit, capacity=None)
"""Each credit by its budget and id, for ever, so that no repeat of it counts."""


def audit_trail(tx: Transaction, offset: int, limit: int) -> list[AuditEntry]:
    """A page of the operators' changes, the latest first."""
    return [entry for _, entry in tx.top(AUDIT, _BY_TIME, offset, limit)]


def credit_ids(tx: Transaction, budget: str) -> list[str]:
    """The ids under which a budget was credited. Only for use in a store's `view`."""
    prefix, keys = _credit_key(budget, ""), tx.ranked_keys(CREDITS, _CREDITS_BY_TIME)
    return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]


def copy_credit_ids(old: str, new: str, ids: Sequence[str], tx: Transaction) -> None:
    """Have a renamed budget know these ids, so that a repeat under its new name credits nothing."""
    credits = tx[CREDITS]
    tx.prefetch((CREDITS, [_credit_key(budget, id) for id in ids for budget in (old, new)]))
    for id in ids:
        if not credits[_credit_key(new, id)].time:
            credits[_credit_key(new, id)] = credits[_credit_key(old, id)]


def _credit_key(budget: str, id: str) -> str:
    return f"{len(budget)}:{budget}:{id}"


class Operator:
    """An operator's changes within one transaction. Each returns whether it changed anything."""

    def __init__(self, pipeline: Pipeline, by: str) -> None:
        self._pipeline, self._by = pipeline, bounded(by)

    def set_limit(self, budget: str, key: str, amount: Amount | None) -> bool:
        """Give a key a cap of its own, or with None the config's again."""
        balance = self._balance(budget, key)
        limit = None if amount is None else _read_amount(balance.rule, amount, "limit")
        if limit == balance.grant.limit:
            return False
        balance.grant.limit = limit
        self._apply_grant(balance)
        shown = "" if limit is None else f"{balance.rule.shown(limit):f}"
        self._record("limit", budget=budget, key=balance.key, amount=shown)
        return True

    def credit(self, budget: str, key: str, amount: Amount, id: str) -> bool:
        """Let a key spend `amount` over its cap. The same `id` credits once."""
        balance = self._balance(budget, key)
        rule, credits = balance.rule, self._pipeline.tx[CREDITS]
        if not rule.takes_credit:
            raise ValueError(f'budget "{budget}" caps bursts or requests, and takes no credit; set a limit')
        if not (credit := _read_amount(rule, amount, "amount")):
            raise ValueError("amount must be more than 0")
        if not id:
            raise ValueError("id must not be empty; it is what makes a repeated credit count once")
        name, shown = _credit_key(budget, bounded(id)), f"{rule.shown(credit):f}"
        if (old := credits[name]).time:
            if (old.key, old.amount) != (balance.key, shown):
                raise ValueError(f'id "{old.id}" has credited {old.amount} to "{old.key}"; give a new id')
            return False
        balance.grant.credit += credit
        self._apply_grant(balance)
        credits[name] = self._record("credit", budget=budget, key=balance.key, amount=shown, id=bounded(id))
        return True

    def reset_budget(self, budget: str, key: str) -> bool:
        """Start a key from zero in the present window."""
        pipeline = self._pipeline
        rules = [rule for rule in pipeline.policy.rules if rule.name == budget]
        if changed := any(pipeline.budgets.reset(rule, key, pipeline.now) for rule in rules):
            self._record("reset", budget=budget, key=bounded(key))
        return changed

    def stop(self, id: str) -> bool:
        """Halt a session until it is lifted."""
        if not id:
            raise ValueError("session must not be empty")
        pipeline, session = self._pipeline, self._pipeline.sessions.records[bounded(id)]
        if session.halt:
            return False
        if not session.exists:
            # Its spans may still be on their way.
            pipeline.sessions.visit(session.id, True, "", "", pipeline.now, pipeline.now)
        suggestion = "An operator stopped this session. It goes on when the stop is lifted."
        session.halt = CircuitBreak(OPERATOR_STOP, suggestion, session=session.id, time=pipeline.now)
        pipeline.announce(session, session.halt)
        self._record("stop", session=session.id)
        return True

    def lift(self, id: str) -> bool:
        """End an operator's stop or a detector's break."""
        if changed := self._lift(bounded(id)):
            self._record("lift", session=bounded(id))
        return changed

    def reset_session(self, id: str) -> bool:
        """Lift a session's breaks, and start its own budgets from zero."""
        pipeline, session = self._pipeline, self._pipeline.sessions.records[bounded(id)]
        if not session.exists:
            return False
        self._lift(session.id)
        session.budgets.refused, run = {}, session.budgets.run
        if run.alert:
            run.alert, run.outcome = None, "capped"  # The operator has seen it, so it is not judged again.
        for rule in pipeline.policy.rules:
            keys = [session.id] if rule.per == SESSION else list(session.budgets.keys.get(rule.name, ()))
            for key in keys if SESSION in rule.parts else ():
                pipeline.budgets.reset(rule, key, pipeline.now)
        self._record("reset", session=session.id)
        return True

    def _lift(self, id: str) -> bool:
        session = self._pipeline.sessions.records[id]
        halt, session.halt = session.halt, None
        lifted = self._pipeline.policy.detectors.lift(session.detectors) or halt is not None
        if lifted and self._pipeline.confirm_break(session):
            set_break(self._pipeline.tx, session, session.break_at)
        return lifted

    def _balance(self, budget: str, key: str) -> Balance:
        """Raises `ValueError` if there is no such budget, or the key has the wrong form."""
        pipeline = self._pipeline
        rules = {rule.name: rule for rule in pipeline.policy.rules}
        if (rule := rules.get(budget)) is None:
            known = f"use one of {', '.join(rules)}" if rules else "none is configured"
            raise UnknownBudgetError(f'there is no budget "{bounded(budget)}"; {known}')
        if rule.per in ("global", "request") and key != rule.per:
            raise ValueError(
                f'budget "{budget}" has one cap for everyone, and no key "{bounded(key)}"; '
                f'to change that cap, give the key "{rule.per}"'
            )
        compound = len(rule.parts) > 1
        if not key or (compound and len(split_key(key)) != len(rule.parts)):
            raise ValueError(f"key must be a value of {rule.per}")
        return pipeline.budgets.balance(rule, rule.own_key(key if compound else bounded(key)), pipeline.now)

    def _apply_grant(self, before: Balance) -> None:
        """Bring the key's use of credit, its alerts and its place among the fullest up to date."""
        before.grant.updated = before.time
        balance = self._pipeline.budgets.balance(before.rule, before.key, before.time)
        balance.use_credit()
        if balance.account.terms:
            balance.account.adopt(balance.terms)

    def _record(self, action: str, **fields: str) -> AuditEntry:
        entry = AuditEntry(self._pipeline.now or 1, action, by=self._by, **fields)
        self._pipeline.tx[AUDIT].overwrite(secrets.token_hex(12), entry)
        return entry


def _read_amount(rule: Rule, amount: Amount, name: str) -> int:
    """An operator's amount as picodollars, tokens or calls."""
    most = _MAX_AMOUNT[rule.unit]
    try:
        number = Decimal(str(amount).strip())
    except InvalidOperation:
        number = Decimal("NaN")
    if not (number.is_finite() and 0 <= number <= most) or (rule.unit != "usd" and number % 1):
        kind = "a number of dollars" if rule.unit == "usd" else f"a whole number of {rule.unit}"
        raise ValueError(f'{name} must be {kind} from 0 to {most:,}, not "{str(amount)[:40]}"')
    return rule.whole(number)
