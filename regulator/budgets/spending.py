"""Charging budgets, and what a session is told about them."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from ..decisions import AnyDecision
from ..desk import Desk
from ..events import SERVICE, SESSION, USER
from ..sessions.session import Session
from ..stores import Transaction
from .accounts import ACCOUNTS, Account, Charge
from .rule import Place, Rule
from .verdicts import alert, exceeded, figure, halted

_MAX_KEYS = 8
_MAX_RAISED = 32


def charge(
    desk: Desk,
    session: Session,
    rule: Rule,
    key: str,
    amount: int,
    sign: int,
    estimated: bool,
    time: int,
    model: str,
) -> list[AnyDecision]:
    """Add one call to an account, or take it back. Returns the decisions that arise."""
    if rule.per == "request":
        return [exceeded(rule, key, amount, time, model)] if sign > 0 and amount > rule.limit(key) else []
    place = rule.place(key, time, desk.now)
    change = Charge(
        place.ttl, place.ranking, place.limit, sign, amount, estimated, time, rule.alerts(place.limit)
    )
    account = desk.tx.amend(ACCOUNTS, place.account, change)
    spent = account.spent
    note_key(session, rule, key, sign)
    decisions = [alert(rule, key, spent, time, name) for name in change.raised]
    if sign > 0 and spent > place.limit and rule.enforces:
        decision = exceeded(rule, key, spent, time, model)
        if is_news(session, rule, place, account, decision):
            decisions.append(decision)
    return [with_quality(desk, session, decision) for decision in decisions]


def note_key(session: Session, rule: Rule, key: str, calls: int) -> None:
    keys = session.accounts.get(rule.name) or session.accounts.setdefault(rule.name, {})
    count = keys.pop(key, 0) + calls
    if count > 0 or calls == 0:
        keys[key] = count
    if len(keys) > _MAX_KEYS:
        del keys[next(iter(keys))]


def is_news(session: Session, rule: Rule, place: Place, account: Account, decision: AnyDecision) -> bool:
    """Whether this session has yet to hear of this cap in this window. It has once this returns."""
    # A session's own key is left out, so that the mark still holds when a stand-in is given its name.
    where = place.ranking if rule.per == SESSION else place.account
    mark = f"{where}:{place.limit}:{account.resets}:{decision.kind}"
    if mark in session.raised:
        return False
    session.raised = [*session.raised[-_MAX_RAISED:], mark]
    return True


def with_quality(desk: Desk, session: Session, decision: AnyDecision) -> AnyDecision:
    """A cost break says how good the recent answers were, to help judge whether to raise the cap."""
    quality = desk.policy.watcher.mean_quality(session.conduct) if decision.stops else None
    return (
        decision
        if quality is None
        else replace(decision, evidence=decision.evidence | {"mean_quality": quality})
    )


def keys_of(rule: Rule, session: Session, user: str = "") -> list[str]:
    """The accounts of one budget that bear on a session."""
    keys = list(session.accounts.get(rule.name, ()))
    known: Mapping[str, str] = {SESSION: session.id, USER: user or session.user, SERVICE: session.service}
    key = rule.key(known)
    if key and key not in keys and rule.covers(known):
        keys.append(key)
    return [] if rule.per == "request" else keys


def standing(
    tx: Transaction, rules: list[Rule], session: Session, user: str, now: int
) -> Iterator[AnyDecision]:
    """Worked out afresh each time, so that a break ends when the window turns or the cap is raised."""
    places = [
        (rule, key, rule.place(key, now, now))
        for rule in rules
        if not rule.budget.shadow
        for key in keys_of(rule, session, user)
    ]
    tx.prefetch((ACCOUNTS, place.account) for _, _, place in places)
    for rule, key, place in places:
        if (account := tx.get(ACCOUNTS, place.account)) is None:
            continue
        spent, (needed, model) = account.spent, session.wanting.get(rule.name, (0, ""))
        if spent + needed > place.limit:
            facts = {"needed": figure(rule, needed)} if needed else {}
            # `check` would have truncated the call if anything still fitted.
            refused = needed and rule.budget.on_exceed == "truncate"
            yield (
                halted(rule, key, spent, now, **facts)
                if refused
                else exceeded(rule, key, spent, now, model, **facts)
            )
        elif passed := [name for name, at in rule.alerts(place.limit) if spent >= at]:
            yield alert(rule, key, spent, now, passed[-1])
