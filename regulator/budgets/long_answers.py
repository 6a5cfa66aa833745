"""Keeping answers of unknown length from passing a cap together.

A request with no output limit, or with one that may be lowered, is admitted, refused and estimated by an
answer of the assumed length. Beyond that it holds an `extra` for a longer one. An extra refuses no call, but
a call that can wait does so until it fits beside them all. In each account, one call at a time may be able
to cost more than it holds.
"""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from typing import Final, Literal, NamedTuple

from ..admission import CallRequest
from .claim import Claim
from .wait_order import Shortage

_SHARE: Final = 4
"""A call takes this part of the room, so that some is left for calls beside it."""
_SHARE_ALONE: Final = 2
"""A call that is cut off at its hold takes more, while no other call is under way."""


class AnswerSizes(NamedTuple):
    """The lengths of an answer, in tokens, that a call is planned by."""

    assumed: int
    long: int
    """The call waits until it has room for this many."""
    longest: int
    limit: Literal["kept", "added", "lowered"] = "kept"
    """What may be done about the request's output limit."""

    @classmethod
    def of(cls, request: CallRequest, unknown: int) -> "AnswerSizes":
        """`unknown` is the length to assume where the request sets no limit."""
        long = request.limit_output_below
        if (limit := request.max_output_tokens) is not None:
            least = min(request.min_output_tokens or limit, limit)
            return cls(
                least, min(max(least, long or 0), limit), limit, "lowered" if least < limit else "kept"
            )
        longest = max(unknown, request.longest_output_tokens or 0)
        return (
            cls(unknown, longest, longest)
            if long is None
            else cls(unknown, max(unknown, long), longest, "added")
        )


class Room:
    """What one account has left for an answer that is longer than the assumed one.

    `amount` gives what the call needs of a claim's account with an answer of so many tokens, and `base`
    is that for the assumed length.
    """

    __slots__ = ("_amount", "_base", "_extras", "claim", "is_taken", "share", "spare")

    def __init__(self, claim: Claim, amount: Callable[[Claim, int], int], assumed: int, base: int) -> None:
        self.claim, self._amount, self._extras = claim, amount, {assumed: 0}
        self._base = base
        self.spare = claim.balance.terms.limit - claim.used - claim.amount
        """What is left beside the claim and all that other calls hold. It may be negative."""
        self.is_taken = False
        """Another call may cost more than it holds."""
        for hold in claim.others.values():
            self.spare -= hold.extra
            self.is_taken |= hold.is_open
        self.share = self.spare
        """The most that the call's extra may be."""

    def extra(self, answer: int) -> int:
        """What an answer of this length needs beyond one of the assumed length."""
        if (extra := self._extras.get(answer)) is None:
            extra = self._extras[answer] = max(0, self._amount(self.claim, answer) - self._base)
        return extra

    def beside(self, used: int) -> int:
        """The extra for which the cap has room if so much of it is used."""
        return self.claim.balance.terms.limit - used - self._base

    def in_the_way(self, answer: int) -> Collection[str]:
        """The calls that hold room that this answer needs. It needs no more than they can give back."""
        claim, holds = self.claim, self.claim.not_overdue
        free = self.spare + sum(hold.amount + hold.extra for hold in holds.values())
        needed = min(self.extra(answer), free)
        if claim.amount > 0 and needed > self.spare:
            return claim.in_the_way(lambda hold: needed > free - hold.amount - hold.extra)
        return [name for name, hold in holds.items() if claim.open_ended and hold.is_open]

    def claim_for(self, answer: int) -> Claim:
        """The claim, with as much of the extra for this answer as its share allows."""
        claim, extra, share = self.claim, self.extra(answer), max(0, self.share)
        return Claim(*claim[:4], min(extra, share), extra > share) if extra else claim


class AnswerPlan:
    """Works out the `limit` and `longest` answer of a call that is admitted, or else that it is `blocked`."""

    def __init__(self, sizes: AnswerSizes, rooms: Sequence[Room], *, may_wait: bool) -> None:
        self._rooms, self._sizes = rooms, sizes
        self.longest = sizes.longest
        self.limit: int | None = None
        self.blocked: Sequence[Shortage] = ()
        """The accounts that have room only once other calls have ended."""
        most = max(sizes.longest, sizes.long)
        for room in rooms:
            if _SHARE * room.extra(most) > room.spare or room.claim.open_ended:
                break
        else:
            return  # Every cap is far away.
        if may_wait:
            self.blocked = [
                Shortage(room.claim._replace(extra=room.extra(sizes.long)), calls)
                for room in rooms
                if (calls := room.in_the_way(sizes.long))
            ]
        if self.blocked:
            return
        for room in rooms:
            if room.claim.rule.per != "request":
                part = _SHARE_ALONE if sizes.limit == "lowered" and not room.claim.others else _SHARE
                room.share = min(room.spare, max(room.extra(sizes.long), room.spare // part))
        if sizes.limit != "kept":
            self._set_limit()

    def _set_limit(self) -> None:
        """Set one if a long answer does not fit, or if this call must not cost more than it holds."""
        _, long, longest, kind = self._sizes
        # Other calls' extras do not count here, so a call that has stopped waiting is not cut short for them.
        fitting = self._most_tokens(long, lambda room: room.beside(room.claim.used))
        bound = (room for room in self._rooms if room.is_taken or kind == "lowered")
        if any(room.extra(longest) > max(0, room.share) for room in bound):
            self.limit = max(fitting, self._most_tokens(longest, lambda room: room.share))
        elif fitting < long:
            self.limit = fitting
        self.longest = min(longest, self.limit or longest)

    def _most_tokens(self, most: int, allowed: Callable[[Room], int]) -> int:
        """The longest answer, from the assumed length up to `most`, whose extra each account allows."""

        def is_over(answer: int) -> bool:
            return any(room.extra(answer) > max(0, allowed(room)) for room in self._rooms)

        if not is_over(most):
            return most
        assumed = self._sizes.assumed
        return assumed + bisect_left(range(assumed + 1, most), True, key=is_over)
