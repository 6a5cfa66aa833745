"""Keeping a steady flow of small calls from holding back a large one that waits for room.

Each account remembers the call that has waited longest. Later calls may still go first, but together they
must leave it room, so it fits once the calls that were there before it have ended.
"""

from collections.abc import Collection, Sequence
from typing import Final, NamedTuple

from msgspec.structs import replace

from ..admission import CallRequest
from ..events import SECOND
from .accounts import Waiter
from .claim import Claim

_SHORTEST_WAIT: Final = 2.0
"""In seconds. Most waits are over sooner, and need not be written to the store."""
_REMEMBERED_FOR: Final = 3 * SECOND
"""A call that still waits asks again within a second."""


class Shortage(NamedTuple):
    """An account that has no room for a call until other calls have ended."""

    needed: Claim
    """The least that the call can go ahead with."""
    in_the_way: Collection[str]


def behind_waiter(claim: Claim, request: CallRequest) -> Collection[str]:
    """The calls to wait for, if the claim would leave no room for a call that has waited longer."""
    if not (claim.amount and (waiter := _earlier_waiter(claim, request))):
        return ()
    # The waiter waits only for the calls that were there before it, and not for overdue ones.
    now = claim.balance.time
    staying = [hold for hold in claim.others.values() if hold.since > waiter.since or hold.due <= now]
    held = sum(each.amount + each.extra for each in (claim, *staying))
    is_over = claim.balance.account.spent + held + waiter.amount > claim.balance.terms.limit
    both_open = waiter.open_ended and (claim.open_ended or claim.open_answer)
    if not (is_over or both_open):
        return ()
    # The waiter may be waiting for a stream that is read on only once this call has ended.
    return claim.in_the_way(lambda hold: hold.since <= waiter.since) or [waiter.name]


def note_wait(claims: Sequence[Claim], shortages: Sequence[Shortage], request: CallRequest) -> None:
    """Remember a call in each account that it waits for, unless another has waited longer."""
    for claim in claims:
        # It keeps any place that it has, or it could wait for two accounts in turn and never fit both.
        account = claim.balance.account
        if account.waiter and account.waiter.name == request.reservation:
            account.waiter = replace(account.waiter, lapses=claim.balance.time + _REMEMBERED_FOR)
    if not request.reservation or request.waited < _SHORTEST_WAIT:
        return
    for claim, _ in shortages:
        if not _earlier_waiter(claim, request):
            now, amount = claim.balance.time, claim.amount + claim.extra
            claim.balance.account.waiter = Waiter(
                request.reservation, _began(request, now), now + _REMEMBERED_FOR, amount, claim.open_ended
            )


def end_wait(claims: Sequence[Claim], reservation: str) -> None:
    """Forget a call that has now been admitted or refused, and any that has stopped asking."""
    for claim in claims:
        waiter = claim.balance.account.waiter
        if waiter and (waiter.name == reservation or waiter.lapses <= claim.balance.time):
            claim.balance.account.waiter = None


def _earlier_waiter(claim: Claim, request: CallRequest) -> Waiter | None:
    """Another call that has waited longer. Names break a tie, or two calls could wait for each other."""
    waiter, now = claim.balance.account.waiter, claim.balance.time
    if waiter is None or waiter.lapses <= now or waiter.name == request.reservation:
        return None
    return waiter if (waiter.since, waiter.name) < (_began(request, now), request.reservation) else None


def _began(request: CallRequest, now: int) -> int:
    return now - int(request.waited * SECOND)
