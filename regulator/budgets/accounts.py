"""What one key has spent of one budget in one window."""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from ..events import SECOND
from ..stores.table import MIB, NOT_STORED, Lifetimes, Placement, Table

_DAY = 86400
KEPT_AFTER_WINDOW = 2 * _DAY
_KEPT_FOR_SESSION = 400 * _DAY
_SLOTS = 60
_BURN_MEMORY = 900 * SECOND
_SHORTEST_BURN = 60 * SECOND


class Terms(Struct, frozen=True, array_like=True, gc=False):
    """A budget's settings for one key and window. They are stored with the account, to rank and merge it."""

    ranking: str
    """Lists the budget's accounts in this window. Each account's key in the store starts with it."""
    ends: int
    """The second at which the window ends, or 0."""
    limit: int
    alerts: tuple[tuple[str, int], ...]
    """Each alert's name, and the spend that raises it, the lowest first."""
    rolling: int = 0
    """The length of a rolling window, in seconds."""

    @property
    def slot(self) -> int:
        """For how many nanoseconds a rolling window's spend is counted together."""
        return self.rolling * SECOND // _SLOTS

    def slot_end(self, time: int) -> int:
        """When the slot that holds `time` ends."""
        slot = self.slot
        return (time // slot + 1) * slot

    def level(self, spent: int) -> int:
        """How many of the alerts and the cap some spend has passed."""
        return (spent > self.limit) + sum(spent >= at for _, at in self.alerts)


class Hold(Struct, frozen=True, array_like=True, gc=False):
    """Money that a reservation keeps from other calls."""

    amount: int
    lapses: int
    open_ended: bool = False
    """The size of the call's prompt is unknown, and it may cost more than this."""
    extra: int = 0
    """Kept for an answer that is longer than the assumed one. It makes calls wait, and refuses none."""
    open_answer: bool = False
    """The answer may be longer even than the extra pays for."""
    due: int = 0
    """When the call should have ended, after which others no longer wait for its amount."""
    since: int = 0
    """When the call was admitted."""

    @property
    def is_open(self) -> bool:
        """Whether the call may cost more than it holds."""
        return self.open_ended or self.open_answer

    def joined(self, other: "Hold") -> "Hold":
        """One hold that stands for both."""
        return Hold(
            self.amount + other.amount,
            max(self.lapses, other.lapses),
            self.open_ended or other.open_ended,
            self.extra + other.extra,
            self.open_answer or other.open_answer,
            max(self.due, other.due),
            max(self.since, other.since),
        )


class Waiter(Struct, frozen=True, array_like=True, gc=False):
    """A call that waits for room in an account."""

    name: str
    """That of the reservation that it asks for."""
    since: int
    lapses: int
    amount: int
    open_ended: bool
    """As in a `Hold`."""


class Account(Struct, omit_defaults=True, gc=False):
    """One key's spend and reservations. Amounts are picodollars, tokens or calls, and times nanoseconds."""

    terms: Terms | None = None
    spent: int = 0
    estimated: int = 0
    """The part of `spent` that stands in for unpriced and unmetered calls."""
    requests: int = 0
    last: int = 0
    """The amount of the latest call."""
    first_at: int = 0
    last_at: int = 0
    """With `first_at`, the times of the earliest and the latest call."""
    recent: int = 0
    """Spend up to `last_at`, with exponential decay. The burn rate is worked out from it."""
    holds: dict[str, Hold] = {}
    """By the reservation's name."""
    alerted: list[str] = []
    resets: int = 0
    reset_at: int = 0
    since: int = 0
    """When its earliest call was first charged. A call from before then is not withdrawn from it."""
    slots: dict[int, tuple[int, int, int]] = {}
    """In a rolling window: the spend, the estimated part and the requests, by when the slot ends."""
    taken_over: int = 0
    """When it was last set to what its window had spent, because its budget was new or changed."""
    learned: int = 0
    """A learned cap that this session has passed."""
    waiter: Waiter | None = None
    """The call that has waited longest."""

    def add(self, amount: int, sign: int, time: int, *, estimated: int) -> None:
        """Add a call that started at `time`, or with `sign` -1 take it back."""
        change, age = sign * amount, self.last_at - time
        if self.terms and self.terms.rolling:
            end = self.terms.slot_end(time)
            spent, guessed, requests = self.slots.get(end, (0, 0, 0))
            if sign < 0 and (not requests or spent < amount or guessed < estimated):
                return  # The call has left the window. Any slot for its time holds only late spans.
            self.slots[end] = (spent + change, guessed + sign * estimated, requests + sign)
        self.spent += change
        self.requests += sign
        self.estimated += sign * estimated
        if age > 0:
            self.recent += int(change * _fade(age))
        else:
            self.recent, self.last_at = int(self.recent * _fade(-age)) + change, time
            self.last = amount if sign > 0 else self.last
        if sign < 0:
            totals = (self.spent, self.requests, self.estimated, self.recent)
            self.spent, self.requests, self.estimated, self.recent = (max(0, total) for total in totals)
        if time < self.first_at or not self.first_at:
            self.first_at = time

    def adopt(self, terms: Terms) -> None:
        """Take the settings in force. An alert that the spend is now under can be raised again."""
        self.terms = terms
        self.alerted = [name for name, at in terms.alerts if name in self.alerted and self.spent >= at]

    def roll(self, terms: Terms, now: int) -> None:
        """Drop the spend that has left a rolling window. A slot stays until all of it has."""
        if ends := [end for end in self.slots if end + terms.rolling * SECOND <= now]:
            self.drop(ends)

    def drop(self, ends: Iterable[int]) -> None:
        """Take these slots and their spend out of a rolling window."""
        for end in ends:
            spent, estimated, requests = self.slots.pop(end)
            self.spent, self.requests = self.spent - spent, self.requests - requests
            self.estimated -= estimated

    def move_slots(self, before: "Account", after: "Account") -> None:
        """Change the slots by the difference between two accounts."""
        for end in after.slots.keys() | before.slots.keys():
            parts = (each.slots.get(end, (0, 0, 0)) for each in (self, after, before))
            spent, estimated, requests = (a + b - c for a, b, c in zip(*parts, strict=True))
            self.slots[end] = (spent, estimated, requests)

    def frees(self, terms: Terms, amount: int) -> int | None:
        """When a rolling window will have dropped this much of its spend, if it holds that much."""
        for end in sorted(self.slots):
            if (amount := amount - self.slots[end][0]) <= 0:
                return end + terms.rolling * SECOND
        return None

    def reserved(self, now: int) -> int:
        """What the reservations that have not lapsed hold."""
        return sum([hold.amount for hold in self.holds.values() if hold.lapses > now]) if self.holds else 0

    def burn_rate(self, now: int) -> float:
        """Spend a second, over about the last quarter of an hour."""
        age = max(now - self.first_at, _SHORTEST_BURN)
        return self.recent * _fade(now - self.last_at) * SECOND / (_BURN_MEMORY * (1 - _fade(age)))


def _fade(age: int) -> float:
    """The weight in the burn rate of spend that is this old."""
    return math.exp(-age / _BURN_MEMORY) if age > 0 else 1.0


def _merge(base: Account, mine: Account, theirs: Account) -> Account | None:
    """Add up two writers' charges, unless one would have decided otherwise had it seen the other's."""
    base.drop(base.slots.keys() - mine.slots.keys())  # What has left a rolling window was not withdrawn.
    terms, spent = mine.terms, theirs.spent + mine.spent - base.spent
    if (
        not (terms and base.requests and mine.requests)
        or (terms.rolling and terms.level(spent))
        or mine.holds.keys() - base.holds.keys()
    ):
        return None
    if (base.resets, base.since, base.alerted) != (theirs.resets, theirs.since, mine.alerted):
        return None
    if (mine.resets, mine.taken_over, mine.learned) != (base.resets, base.taken_over, base.learned):
        return None
    if len({*map(terms.level, (base.spent, mine.spent, theirs.spent, spent))}) > 1:
        return None
    latest = max(mine, theirs, key=lambda account: account.last_at)
    recent = sum(
        sign * each.recent * _fade(latest.last_at - each.last_at)
        for sign, each in ((1, mine), (1, theirs), (-1, base))
    )
    merged = replace(
        theirs,
        spent=spent,
        estimated=theirs.estimated + mine.estimated - base.estimated,
        requests=theirs.requests + mine.requests - base.requests,
        last=latest.last,
        first_at=min(mine.first_at, theirs.first_at),
        last_at=latest.last_at,
        recent=max(0, int(recent)),
        holds={
            name: hold for name, hold in theirs.holds.items() if name in mine.holds or name not in base.holds
        },
        since=min(mine.since, theirs.since),
        waiter=mine.waiter if theirs.waiter == base.waiter else theirs.waiter,
    )
    merged.move_slots(base, mine)
    merged.roll(terms, merged.last_at)
    return merged


def _table(
    prefix: str, ttl_without_window: int | None, capacity: int | None, warning: str = ""
) -> Table[Account]:
    def place(account: Account, lifetimes: Lifetimes) -> Placement:
        if (terms := account.terms) is None:
            return NOT_STORED
        if not (account.requests or account.holds or account.resets or account.waiter):
            return 0, terms.ranking, 0
        ttl = max(0, terms.ends - lifetimes.now) + KEPT_AFTER_WINDOW if terms.ends else ttl_without_window
        if terms.rolling:
            ttl = (
                terms.rolling * (_SLOTS + 2) // _SLOTS + 1 + (lifetimes.reservations if account.holds else 0)
            )
        return ttl, terms.ranking, account.spent / max(terms.limit, 1)

    return Table(
        prefix, Account, lambda _: Account(), place, capacity=capacity, warning=warning, merge=_merge
    )


ACCOUNTS = _table("a", None, None)
SESSION_ACCOUNTS = _table(
    "as",
    _KEPT_FOR_SESSION,
    48 * MIB,
    "The memory store is full, so it forgets what its oldest sessions spent. Use SQLite to keep that.",
)
"""The accounts of per-session budgets. They have a table of their own, as they grow without limit."""
