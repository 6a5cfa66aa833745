"""What budgets keep inside each session's record."""

from msgspec import Struct, field

from ..decisions import AnyDecision
from ..events import SECOND
from ..owner_keys import SESSION
from .balance import Balance
from .rule import Rule
from .samples import Outcome

_MAX_KEYS = 8
_MAX_ANNOUNCED = 32


class RefusedRequest(Struct, frozen=True, array_like=True, gc=False):
    """A call that did not fit a budget, and was stopped or sent to a cheaper model."""

    amount: int
    model: str
    stopped: bool
    time: int


class RunSize(Struct, array_like=True, gc=False):
    """A session's size as budgets count it, and how that compares with its agent's other runs."""

    usd: int = 0
    """In picodollars."""
    tokens: int = 0
    calls: int = 0
    review_at: tuple[int, int, int] = (0, 0, 0)
    """The session is compared again when it passes one of these."""
    agent: str = ""
    """The key of its agent's sample."""
    started: int = 0
    """In milliseconds."""
    key: str = ""
    """Its key within that sample, if it was admitted."""
    limits: dict[str, int] = {}
    """The learned limits as they were last worked out for it."""
    outcome: Outcome = ""
    alert: AnyDecision | None = None


class SessionBudgets(Struct, array_like=True, gc=False):
    """Which accounts a session has used, and what it has been told of them."""

    keys: dict[str, dict[str, int]] = {}
    """For each budget, the keys that the session's latest calls went to, and how many."""
    refused: dict[str, RefusedRequest] = {}
    """The budgets that the latest `check` did not fit."""
    announced: list[str] = []
    """The alerts and caps that the session has been told of."""
    run: RunSize = field(default_factory=RunSize)

    def count(self, rule: Rule, key: str, calls: int) -> None:
        """Note that calls went to a key, or were withdrawn from it. With 0 calls, the key is only listed."""
        keys = self.keys.get(rule.name) or self.keys.setdefault(rule.name, {})
        count = keys.pop(key, 0) + calls
        if count > 0 or calls == 0:
            keys[key] = count
        if len(keys) > _MAX_KEYS:
            del keys[next(iter(keys))]

    def announce(self, balance: Balance, what: str) -> bool:
        """Note that the session gets this alert or break for this cap and window. False if it had it."""
        # A session's own key is left out, so that the note still holds when a provisional one gets its name.
        terms, key = balance.terms, "" if balance.rule.per == SESSION else balance.key
        period = f"{balance.time // (terms.rolling * SECOND)}:" if terms.rolling else ""
        mark = f"{terms.ranking}{key}:{period}{terms.limit}:{balance.account.resets}:{what}"
        if mark in self.announced:
            return False
        self.announced = [*self.announced[-_MAX_ANNOUNCED:], mark]
        return True
