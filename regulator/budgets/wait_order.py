"""Keeping a steady flow of small calls from holding back a large one that waits for room.

Each account remembers the call that has waited longest. Later calls may still go first, but together they
must leave it room, so it fits once the calls that were there before it have ended.
"""

from typing import Final

from ..admission import CallRequest
from ..events import SECOND
from .accounts import Waiter
from .claim import Claim

_SHORTEST_WAIT: Final = 2.0
"""In seconds. Most waits are over sooner, and need not be written to the store."""
_REMEMBERED_FOR: Final = 3 * SECOND
"""A call that still waits asks again within a second."""


def earlier_waiter(claim: Claim, request: CallRequest) -> Waiter | None:
    """Another call that has waited for this account for at least as long as this one."""
    waiter, now = claim.balance.account.waiter, claim.balance.time
    if waiter is None or waiter.lapses <= now or waiter.name == request.reservation:
        return None
    return waiter if waiter.since <= _began(request, now) else None


def holds_back(claim: Claim, waiter: Waiter) -> bool:
    """Whether a claim, with those made since the waiter began to wait, would leave it no room."""
    later = sum(hold.amount + hold.extra for hold in claim.others.values() if hold.since > waiter.since)
    needed = claim.balance.account.spent + waiter.amount + later + claim.amount + claim.extra
    both_open = waiter.open_ended and (claim.open_ended or claim.open_answer)
    return claim.amount > 0 and (needed > claim.balance.terms.limit or both_open)


def note_wait(claim: Claim, request: CallRequest, amount: int) -> None:
    """Remember a call that waits for this amount, unless another has waited longer."""
    if request.reservation and request.waited >= _SHORTEST_WAIT and not earlier_waiter(claim, request):
        now = claim.balance.time
        claim.balance.account.waiter = Waiter(
            request.reservation, _began(request, now), now + _REMEMBERED_FOR, amount, claim.open_ended
        )


def end_wait(claim: Claim, reservation: str) -> None:
    """Forget a call that has now been admitted, or that has stopped asking."""
    account = claim.balance.account
    if account.waiter and (account.waiter.name == reservation or account.waiter.lapses <= claim.balance.time):
        account.waiter = None


def _began(request: CallRequest, now: int) -> int:
    return now - int(request.waited * SECOND)
