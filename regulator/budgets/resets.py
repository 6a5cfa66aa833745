"""An operator's word."""

from ..desk import Desk
from ..events import SESSION
from ..sessions.session import SESSIONS
from .accounts import ACCOUNTS, Account
from .rule import Rule


def reset_account(desk: Desk, rule: Rule, key: str) -> bool:
    place = rule.place(rule.key({}) or key, desk.now, desk.now)
    account = desk.tx.get(ACCOUNTS, place.account)
    if account:
        # Calls in flight keep their reservations.
        fresh = Account(holds=account.holds, resets=account.resets + 1)
        desk.tx.put(ACCOUNTS, place.account, fresh, place.ttl, place.ranking)
    return bool(account)


def reset_session(desk: Desk, name: str) -> bool:
    if desk.tx.get(SESSIONS, name) is None:
        return False
    session = desk.session(name)
    desk.policy.detectors.lift(session.conduct)
    session.wanting = {}
    for rule in desk.policy.rules:
        if rule.per == SESSION:
            reset_account(desk, rule, name)
    desk.save()
    return True
