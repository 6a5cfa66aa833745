"""What one key has spent of one budget in one window."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from msgspec import Struct

from ..events import SECOND
from ..stores import Table
from .rule import Place

_BURN_MEMORY = 900 * SECOND
_SHORTEST_BURN = 60 * SECOND
_EMPTY_TTL = 60


class Account(Struct, omit_defaults=True):
    """Amounts are picodollars, tokens or calls."""

    spent: int = 0
    estimated: int = 0
    requests: int = 0
    last: int = 0
    first_at: int = 0
    last_at: int = 0
    recent: int = 0
    """Spend up to `last_at`, each amount fading with its age."""
    holds: dict[str, tuple[int, int]] = {}
    """Each reservation's amount and when it lapses."""
    alerted: list[str] = []
    resets: int = 0

    def reserved(self, now: int) -> int:
        return sum(amount for amount, lapses in self.holds.values() if lapses > now)

    def burn_rate(self, now: int) -> float:
        """Spend a second, over about the last quarter of an hour."""
        age = max(now - self.first_at, _SHORTEST_BURN)
        return self.recent * _fade(now - self.last_at) * SECOND / (_BURN_MEMORY * (1 - _fade(age)))


def _fade(age: int) -> float:
    return math.exp(-age / _BURN_MEMORY) if age > 0 else 1.0


ACCOUNTS = Table("a", Account, capacity=None)


class Call(NamedTuple):
    """One call's amount, to add or with `sign` -1 to take back."""

    sign: int
    amount: int
    estimated: bool
    time: int
    model: str = ""


class _Change:
    def __init__(self, place: Place) -> None:
        self._place = place
        self.ttl: int | None = place.ttl
        self.ranking: str | None = place.ranking

    def blank(self) -> Account:
        return Account()

    def rank(self, record: Account) -> float:
        return record.spent / max(self._place.limit, 1)


class Charge(_Change):
    def __init__(self, place: Place, call: Call, alerts: tuple[tuple[str, int], ...]) -> None:
        """`alerts` has each alert's name and the spend that raises it."""
        super().__init__(place)
        self._call, self._alerts = call, alerts
        self.raised: tuple[str, ...] = ()

    def apply(self, record: Account) -> Hashable:
        sign, amount, estimated, time, _ = self._call
        change, age = sign * amount, record.last_at - time
        # An operator may have reset the account since the charge that is now taken back.
        record.spent = max(0, record.spent + change)
        record.requests = max(0, record.requests + sign)
        if estimated:
            record.estimated = max(0, record.estimated + change)
        record.recent = max(0, int(record.recent * _fade(-age) + change * _fade(age)))
        record.first_at = min(record.first_at or time, time)
        record.last_at = max(record.last_at, time)
        if sign < 0:
            # Each trace that is named late leaves an empty account behind.
            self.ttl = self._place.ttl if record.requests or record.holds else _EMPTY_TTL
            return None
        if age <= 0:
            record.last = amount
        if self._alerts:
            passed = (name for name, at in self._alerts if record.spent >= at)
            self.raised = tuple(name for name in passed if name not in record.alerted)
            record.alerted += self.raised
        return record.spent > self._place.limit, self.raised


class Release(_Change):
    def __init__(self, place: Place, reservation: str) -> None:
        super().__init__(place)
        self._reservation = reservation

    def apply(self, record: Account) -> Hashable:
        record.holds.pop(self._reservation, None)
        return None
