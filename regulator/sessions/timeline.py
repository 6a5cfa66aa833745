"""A session's kept steps in order, each with its number, and where a decision lies among them."""

from bisect import bisect_right
from collections import defaultdict
from itertools import accumulate

from msgspec.structs import replace

from ..decisions import Decision
from ..stores.transaction import Transaction
from .session import FAILURE, QUOTED, REQUESTED, STEPS, Position, Session, Step


class Timeline:
    """Old steps are dropped, so numbers and running costs are counted back from the session's totals."""

    def __init__(self, tx: Transaction, session: Session) -> None:
        latest = {step.key: step for step in STEPS.read(tx, session.id, session.steps)}
        self.steps = steps = _shown(session, sorted(latest.values(), key=lambda step: step.time))
        calls = sum(used.llm_calls for used in session.models.values())
        total = calls + sum(tool.ran or tool.calls for tool in session.tools.values())
        self.dropped = max(0, total - len(steps)) if session.steps.pages else 0
        """How many steps came before those that are kept."""
        spent = [step.pico for step in steps]
        self._spent = list(accumulate(spent, initial=session.pico - sum(spent)))
        self._places = {step.key: place for place, step in enumerate(steps, 1)}

    def position(self, decision: Decision) -> Position | None:
        """Just after the step that caused a decision, or else by its time. None if that step was dropped."""
        steps, place = self.steps, self._places.get(decision.trace_id + decision.span_id)
        # A score can be about a span that ended long ago.
        if not place or decision.time > steps[place - 1].time + steps[place - 1].duration:
            place = bisect_right(steps, decision.time, key=lambda step: step.time)
            while place and steps[place - 1].kind == REQUESTED and steps[place - 1].time == decision.time:
                place -= 1
        return Position(self.dropped + place, self._spent[place]) if place or not self.dropped else None


def _shown(session: Session, stored: list[Step]) -> list[Step]:
    """A tool's calls are shown from its own spans, or if it has none, from replies and prompts."""
    steps: list[Step] = []
    succeeded = defaultdict[str, list[int]](list)
    for step in stored:
        if step.kind in (REQUESTED, QUOTED, FAILURE):
            tool = session.tools.get(step.name)
            if (tool and tool.ran) or (step.kind == QUOTED and session.has_replies):
                continue
            if step.kind == FAILURE:
                if places := succeeded[step.name]:
                    place = places.pop()
                    steps[place] = replace(steps[place], error=True)
                continue
            succeeded[step.name].append(len(steps))
        if step.kind:
            steps.append(step)
    return steps
