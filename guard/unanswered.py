"""Estimating the calls to a model that hangs, by what another attempt then answered.

A call that times out may have a long answer that the provider bills. But if the next attempt, as on a
fallback model, gives a short one, then the first model hangs, and its worst case would soon use up a cap.
"""

from typing import Final

from msgspec.structs import replace

from ..regulator.events import Cost
from .recent_replies import RecentReplies

_MARGIN: Final = 4
"""How many times longer than another attempt's answer the unseen one may be."""
_SHORTEST_ANSWER: Final = 200


class UnansweredCalls:
    """The sessions whose latest step had a call that got no answer."""

    def __init__(self) -> None:
        self._sessions = RecentReplies[tuple[bool, int | None]]()
        """Whether the latest call got no answer, and the longest answer that has followed such a call."""

    def adjust(self, session: str, cost: Cost) -> Cost:
        """Note how a call that is no stream ended, and return its cost with any better estimate."""
        went_unanswered, longest = self._sessions.get(session, (False, None))
        if cost.error and cost.guess:
            self._sessions.note(session, (True, longest))
            if longest is not None:
                return with_answer_of_at_most(cost, _MARGIN * longest)
        elif went_unanswered and cost.usage:
            self._sessions.note(session, (False, max(longest or 0, cost.usage.output_tokens)))
        elif longest is not None:
            self._sessions.pop(session, None)
        return cost


def with_answer_of_at_most(cost: Cost, tokens: int) -> Cost:
    """The cost with no longer an estimated answer than this, though never a very short one."""
    if cost.guess is None or cost.guess.output_tokens <= (most := max(tokens, _SHORTEST_ANSWER)):
        return cost
    return replace(cost, guess=replace(cost.guess, output_tokens=most))
