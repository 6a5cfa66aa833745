"""Finding the calls that a coding agent began and never reported, as when the person interrupts one.

A conversation makes one call at a time, so a request that is followed by another was given up. Its answer
may only be late, or have gone to another sidecar, so the ledger has the last word.
"""

from itertools import pairwise
from typing import Final, NamedTuple

from msgspec.structs import replace

from ...regulator.events import Cost, Observation, Usage
from ...regulator.runtime import TextMemo
from ..dialects.dialect import Progress

_MAX_CONVERSATIONS: Final = 4096
_MAX_STEPS: Final = 12


class _Step(NamedTuple):
    time: int
    progress: Progress
    id: str
    usage: Usage | None
    request: Observation | None


class UnansweredRequests:
    """The latest steps of each conversation, by their own times, so that a resend finds the same again."""

    def __init__(self) -> None:
        self._steps = TextMemo[str, list[_Step]]()

    def follow(self, record: Observation, conversation: str, progress: Progress) -> list[Observation]:
        """What to report in place of a record. A request is held back until it proves to be unanswered."""
        # Taking it out moves it to the end, so the longest idle conversation is dropped first.
        known = [step for step in self._steps.pop(conversation, ()) if step.id != record.span_id]
        if cost := record.cost:
            record.over_by = record.end
            record.cost = _sized(cost, [step for step in known if step.time <= record.end])
        request = record if progress == "sent" else None
        new = _Step(record.end, progress, record.span_id, cost and cost.usage, request)
        # Of two steps at one time, `ended` sorts first.
        self._steps[conversation] = steps = sorted([*known, new], key=lambda step: step[:2])[-_MAX_STEPS:]
        if len(self._steps) > _MAX_CONVERSATIONS:
            self._steps.popitem(last=False)
        unanswered = [
            replace(step.request, over_by=later.time)
            for step, later in pairwise(steps)
            if step.request and later.progress != "ended" and step.time < later.time and new in (step, later)
        ]
        return unanswered if request else [*unanswered, record]


def _sized(cost: Cost, earlier: list[_Step]) -> Cost:
    """A call that was cut short has no size, and may name no model. Earlier steps have both."""
    if cost.metered or not cost.guess:
        return cost
    requests = (step.request.cost for step in reversed(earlier) if step.request)
    model = cost.model or next((each.model for each in requests if each), "")
    usage = next((step.usage for step in reversed(earlier) if step.usage), cost.guess)
    output = max(usage.output_tokens, cost.guess.output_tokens)
    return replace(cost, model=model, guess=replace(usage, output_tokens=output))
