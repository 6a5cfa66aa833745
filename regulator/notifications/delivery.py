"""The message that is on its way to a webhook, and when the next attempt is due.

All who share a store share this record, and whoever claims an attempt holds it under a lease.
"""

import secrets
from typing import Final, NamedTuple

from msgspec import Struct

from ..events import SECOND
from ..stores.table import NOT_STORED, Lifetimes, Placement, Table
from .outbox import KEPT_SECONDS

TIMEOUT_SECONDS: Final = 10
_LEASE_SECONDS = 3 * TIMEOUT_SECONDS
_FIRST_PAUSE, _LONGEST_PAUSE = 2, 60
_LONGEST_BACKOFF = 300
_LONGEST_RETRY_AFTER = 3600
_REFUSES_THE_BODY: Final = (400, 413, 422)
_ATTEMPTS_IF_REFUSED = 5


class DeliveryFailure(NamedTuple):
    """Why a message was not taken. The cause holds no part of the URL, and nothing that the server wrote."""

    cause: str
    status: int = 0
    retry_after: int = 0


class Delivery(Struct, omit_defaults=True, gc=False):
    """One webhook's state. Times are in nanoseconds."""

    id: str = ""
    """The same in every attempt, so that a receiver can tell a repeat. Empty between messages."""
    body: str = ""
    decisions: int = 0
    made: int = 0
    attempts: int = 0
    due: int = 0
    """When the lease or the back-off ends. Between messages, when the pause does."""
    pause: int = 0
    """The seconds for which decisions gather after a message. It grows for as long as more keep coming."""

    def is_due(self, now: int, *, hurry: bool) -> bool:
        """Whether to send now. With `hurry`, a new message does not wait for more decisions."""
        # A clock that was far ahead must not hold messages up for ever.
        return (hurry and not self.id) or not 0 < self.due - now <= _LONGEST_RETRY_AFTER * SECOND

    def start(self, body: str, decisions: int, now: int, *, backlog: bool) -> None:
        """Begin a new message. With a `backlog`, the next follows in a second."""
        storm = now < self.due + max(self.pause, _FIRST_PAUSE) * SECOND
        self.pause = 1 if backlog else min(2 * self.pause, _LONGEST_PAUSE) if storm else _FIRST_PAUSE
        self.id, self.body, self.decisions = f"msg_{secrets.token_hex(16)}", body, decisions
        self.made, self.attempts = now, 0

    def claim(self, now: int) -> None:
        """Begin an attempt, and keep other processes from the message while it lasts."""
        self.attempts += 1
        self.due = now + _LEASE_SECONDS * SECOND

    def gives_up(self, failure: DeliveryFailure, now: int) -> bool:
        """Whether to drop a message that the receiver will never take, lest it hold up those behind it."""
        refused = failure.status in _REFUSES_THE_BODY and self.attempts >= _ATTEMPTS_IF_REFUSED
        return refused or now - self.made > KEPT_SECONDS * SECOND

    def finish(self, failure: DeliveryFailure | None, now: int) -> None:
        """Note how an attempt ended."""
        if failure and not self.gives_up(failure, now):
            backoff = min(2 ** min(self.attempts - 1, 16), _LONGEST_BACKOFF)
            self.due = now + max(backoff, min(failure.retry_after, _LONGEST_RETRY_AFTER)) * SECOND
        else:
            self.id, self.body, self.due = "", "", now + self.pause * SECOND


def _place(delivery: Delivery, _: Lifetimes) -> Placement:
    return (KEPT_SECONDS, None, 0) if delivery.due else NOT_STORED


DELIVERIES = Table("nd", Delivery, lambda _: Delivery(), _place, capacity=None)
"""By the webhook's id."""
