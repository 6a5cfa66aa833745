"""Estimating the calls to a model that hangs, by what another attempt then answered.

A call that times out may have a long answer that the provider bills. But if the next attempt, as on a
fallback model, gives a short one, then the first model hangs, and its worst case would soon use up a cap.
"""

from typing import Final

from msgspec.structs import replace

from ..regulator.detectors import message_hash
from ..regulator.events import Cost, TurnStart
from .recent_replies import RecentReplies

_MARGIN: Final = 4
"""How many times longer than another attempt's answer the unseen one may be."""
_SHORTEST_ANSWER: Final = 200
_NOTHING: Final = (frozenset[int](), None)


class UnansweredCalls:
    """The sessions whose latest step had a call that got no answer."""

    def __init__(self) -> None:
        self._sessions = RecentReplies[tuple[frozenset[int], int | None]]()
        """The prompts that still have no answer, and the longest answer that such a prompt then got."""

    def adjust(self, session: str, prompt: TurnStart | None, cost: Cost) -> Cost:
        """Note how a call that is no stream ended, and return its cost with any better estimate."""
        unanswered, longest = self._sessions.get(session, _NOTHING)
        if cost.error and cost.guess:
            self._sessions.note(session, (unanswered | _known_by(prompt), longest))
            if longest is not None:
                return with_answer_of_at_most(cost, _MARGIN * longest)
        elif unanswered and cost.usage and (answered := unanswered & _known_by(prompt)):
            self._sessions.note(session, (unanswered - answered, max(longest or 0, cost.usage.output_tokens)))
        elif unanswered or longest is not None:
            self._sessions.pop(session, None)
        return cost


def _known_by(prompt: TurnStart | None) -> set[int]:
    return {message_hash(prompt) if prompt else 0}


def with_answer_of_at_most(cost: Cost, tokens: int) -> Cost:
    """The cost with no longer an estimated answer than this, though never a very short one."""
    if cost.guess is None or cost.guess.output_tokens <= (most := max(tokens, _SHORTEST_ANSWER)):
        return cost
    return replace(cost, guess=replace(cost.guess, output_tokens=most))
