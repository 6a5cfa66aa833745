"""Charging budgets, and what a session is told about them."""

from collections.abc import Iterator

from msgspec.structs import replace

from ..decisions import AnyDecision
from ..desk import Desk
from ..events import SECOND, SERVICE, SESSION, USER
from ..sessions.session import Session
from .accounts import ACCOUNTS, Account, Call, Charge
from .rule import Place, Rule
from .verdicts import alert, exceeded, figure, halted

_MAX_KEYS = 8
_MAX_RAISED = 32


def charge(desk: Desk, session: Session, rule: Rule, key: str, call: Call) -> list[AnyDecision]:
    """Add one call to an account, or take it back. Returns the decisions that arise."""
    if rule.per == "request":
        over = call.sign > 0 and call.amount > rule.limit(key)
        return [exceeded(rule, key, call.amount, call.time, call.model)] if over else []
    place = rule.place(key, call.time, desk.now)
    change = Charge(place, call, rule.alerts(place.limit))
    account = desk.tx.amend(ACCOUNTS, place.account, change)
    spent = account.spent
    note_key(session, rule, key, call.sign)
    if call.sign < 0 or not (change.raised or spent > place.limit):
        return []
    if rule.per == SESSION and not session.named and spent <= rule.highest != place.limit:
        # The session that the trace has yet to name may have a higher cap.
        return []
    decisions = [
        alert(rule, key, spent, call.time, name)
        for name in change.raised
        if is_news(session, rule, place, account, name)
    ]
    if spent > place.limit and rule.enforces:
        decision = exceeded(rule, key, spent, call.time, call.model)
        if is_news(session, rule, place, account, decision.kind):
            decisions.append(with_quality(desk, session, decision))
    return decisions


def note_key(session: Session, rule: Rule, key: str, calls: int) -> None:
    keys = session.accounts.get(rule.name) or session.accounts.setdefault(rule.name, {})
    count = keys.pop(key, 0) + calls
    if count > 0 or calls == 0:
        keys[key] = count
    if len(keys) > _MAX_KEYS:
        del keys[next(iter(keys))]


def is_news(session: Session, rule: Rule, place: Place, account: Account, what: str) -> bool:
    """Whether this session has yet to hear this of this cap in this window. It has once this returns."""
    # A session's own key is left out, so that the mark still holds when a stand-in is given its name.
    where = place.ranking if rule.per == SESSION else place.account
    mark = f"{where}:{place.limit}:{account.resets}:{what}"
    if mark in session.raised:
        return False
    session.raised = [*session.raised[-_MAX_RAISED:], mark]
    return True


def with_quality(desk: Desk, session: Session, decision: AnyDecision) -> AnyDecision:
    """A cost break says how good the recent answers were, to help judge whether to raise the cap."""
    quality = desk.policy.detectors.mean_quality(session.conduct) if decision.stops else None
    if quality is None:
        return decision
    return replace(decision, evidence=decision.evidence | {"mean_quality": quality})


def keys_of(rule: Rule, session: Session, user: str = "") -> list[str]:
    """The accounts of one budget that bear on a session."""
    keys = list(session.accounts.get(rule.name, ()))
    known = {SESSION: session.id, USER: user or session.user, SERVICE: session.service}
    key = rule.key(known)
    if key and key not in keys and rule.covers(known):
        keys.append(key)
    return [] if rule.per == "request" else keys


def standing(desk: Desk, session: Session, user: str) -> Iterator[AnyDecision]:
    """Worked out afresh each time, so that a break ends when the window turns or the cap is raised."""
    now, lately = desk.now, desk.now - desk.policy.config.detectors.cooldown * SECOND
    places = [
        (rule, key, rule.place(key, now, now))
        for rule in desk.policy.rules
        if not rule.budget.shadow
        for key in keys_of(rule, session, user)
    ]
    desk.tx.prefetch((ACCOUNTS, place.account) for _, _, place in places)
    for rule, key, place in places:
        account, want = desk.tx.get(ACCOUNTS, place.account), session.wanting.get(rule.name)
        spent = account.spent if account else 0
        if want and spent + want.amount > place.limit and (want.time > lately or spent >= place.limit):
            if want.refused:
                yield halted(rule, key, spent, now, needed=figure(rule, want.amount))
            else:
                yield exceeded(rule, key, spent, now, want.model)
        elif spent > place.limit:
            yield exceeded(rule, key, spent, now)
        elif account and (passed := [name for name, at in rule.alerts(place.limit) if spent >= at]):
            yield alert(rule, key, spent, now, passed[-1])
