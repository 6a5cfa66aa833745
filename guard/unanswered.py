"""Estimating the calls to a model that hangs or is down.

A call that gets no answer may have had a long one that the provider bills. But in an outage, the worst case
of each attempt would soon use up a cap, and stop a run that is doing well on its fallback model.
"""

from typing import Final

from msgspec.structs import replace

from ..regulator.detectors import message_hash
from ..regulator.events import QUICKEST_REPLY, SECOND, Cost, TurnStart
from ..semconv.failures import CONNECTION_LOST, GATEWAY_TIMEOUTS
from .recent_replies import RecentReplies

_MARGIN: Final = 4
"""How many times longer than another attempt's answer the unseen one may be."""
_SHORTEST_ANSWER: Final = 200
_PROVIDERS_FAULTS: Final = CONNECTION_LOST.union(map(str, GATEWAY_TIMEOUTS))
_QUICK_FAILURES_CHARGED: Final = 3
"""A request and the two retries that most clients make of it."""
_OUTAGE_GAP: Final = 60 * SECOND
_ANSWER_KEPT: Final = 600 * SECOND
_NOTHING: Final = (frozenset[tuple[int, str]](), 0)


class UnansweredCalls:
    """The sessions and the models whose latest calls got no answer."""

    def __init__(self) -> None:
        self._sessions = RecentReplies[tuple[frozenset[tuple[int, str]], int]]()
        """Each prompt that a model left unanswered, and the longest answer that such a prompt then got."""
        self._answers = RecentReplies[tuple[int, int]]()
        """For a new session, the longest such answer of late by the model that failed, and when it came."""
        self._models = RecentReplies[tuple[int, int]]()
        """How many calls have failed at once, with no long gap between them, and when the last one did."""

    def is_outage(self, model: str, error: str, start: int, end: int) -> bool:
        """Note a call that got no answer. True if its provider keeps failing calls too soon to bill them."""
        if error not in _PROVIDERS_FAULTS or end - start > QUICKEST_REPLY:
            return False
        count, last = self._models.get(model, (0, 0))
        count = count + 1 if end - last < _OUTAGE_GAP else 1
        self._models.note(model, (count, end))
        return count > _QUICK_FAILURES_CHARGED

    def adjust(self, session: str, model: str, prompt: TurnStart | None, cost: Cost, end: int) -> Cost:
        """Note how a call that is no stream ended, and return its cost with any better estimate."""
        unanswered, longest = self._sessions.get(session, _NOTHING)
        if cost.error and cost.guess:
            self._sessions.note(session, (unanswered | {(_hash_of(prompt), model)}, longest))
            if tokens := longest or self._longest_after(model, end):
                return with_answer_of_at_most(cost, _MARGIN * tokens)
        elif cost.usage and (answered := {each for each in unanswered if each[0] == _hash_of(prompt)}):
            tokens = max(1, cost.usage.output_tokens)
            self._sessions.note(session, (unanswered - answered, max(longest, tokens)))
            for _, failed in answered:
                if tokens >= self._longest_after(failed, end):
                    self._answers.note(failed, (tokens, end))
        else:
            self._sessions.pop(session, None)
            self._answers.pop(model, None)
        return cost

    def _longest_after(self, model: str, now: int) -> int:
        tokens, time = self._answers.get(model, (0, 0))
        return tokens if now - time < _ANSWER_KEPT else 0


def _hash_of(prompt: TurnStart | None) -> int:
    return message_hash(prompt) if prompt else 0


def with_answer_of_at_most(cost: Cost, tokens: int) -> Cost:
    """The cost with no longer an estimated answer than this, though never a very short one."""
    if cost.guess is None or cost.guess.output_tokens <= (most := max(tokens, _SHORTEST_ANSWER)):
        return cost
    return replace(cost, guess=replace(cost.guess, output_tokens=most))
