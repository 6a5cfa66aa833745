"""What one key has spent of one budget in one window."""

import math
from collections.abc import Hashable
from dataclasses import dataclass

from msgspec import Struct

from ..events import SECOND
from ..stores import Table

_BURN_MEMORY = 900 * SECOND
_SHORTEST_BURN = 60 * SECOND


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


@dataclass(slots=True)
class _Change:
    ttl: int | None
    ranking: str | None
    limit: int

    def blank(self) -> Account:
        return Account()

    def rank(self, record: Account) -> float:
        return record.spent / max(self.limit, 1)


@dataclass(slots=True)
class Charge(_Change):
    """Adds one call's amount, or with `sign` -1 takes it back."""

    sign: int
    amount: int
    estimated: bool
    time: int
    alerts: tuple[tuple[str, int], ...]
    """Each alert's name and the spend that raises it."""
    raised: tuple[str, ...] = ()

    def apply(self, record: Account) -> Hashable:
        change = self.sign * self.amount
        # An operator may have reset the account since the charge that is now taken back.
        record.spent = max(0, record.spent + change)
        record.requests = max(0, record.requests + self.sign)
        if self.estimated:
            record.estimated = max(0, record.estimated + change)
        age = record.last_at - self.time
        record.recent = max(0, int(record.recent * _fade(-age) + change * _fade(age)))
        record.first_at = min(record.first_at or self.time, self.time)
        if age <= 0:
            record.last_at = self.time
        if self.sign < 0:
            return None
        if age <= 0:
            record.last = self.amount
        if self.alerts:
            self.raised = tuple(
                name for name, at in self.alerts if record.spent >= at and name not in record.alerted
            )
            record.alerted += self.raised
        return record.spent > self.limit, self.raised


@dataclass(slots=True)
class Release(_Change):
    reservation: str

    def apply(self, record: Account) -> Hashable:
        record.holds.pop(self.reservation, None)
        return None
