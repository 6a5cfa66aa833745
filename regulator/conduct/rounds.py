"""What each round of tool calls brought."""

from ..config.conduct import Detectors
from ..detectors import loop
from ..events import SECOND, ToolResult
from .fingerprints import of_error, reads_as_error, short
from .state import Lane

_CALLS = 24
_ERRORS = 8
_WAIT_COVERS = 3
"""A wait makes this many rounds patient, since an agent may sleep in one round and poll in the next."""


class Rounds:
    def __init__(self, rules: Detectors) -> None:
        self._rule = rules.loop
        self._patience = rules.loop.patience * SECOND
        self._kept = loop.rounds_judged(rules)

    def record(
        self, lane: Lane, result: ToolResult, name: str, call: int, times: tuple[int, int], *, joins: bool
    ) -> None:
        """Add a result to the lane's latest round if it `joins` that, else as a new round.

        `times` are how long the agent was idle before the tool ran, and how long the tool took.
        """
        text = result.result
        failed = result.failed or (text is not None and reads_as_error(text))
        error = 0
        if failed and text:
            text, error = of_error(name, text, result.arguments)
        elif failed:
            text, error = "", call
        # A name alone proves nothing, so a call that is not seen whole is never a repeat.
        whole = short(text, call) if call and text is not None else 0
        if failed and not error:
            failed = False
        idle, running = times
        # A tool that is slow to succeed may be a long poll. One that is slow to fail has timed out.
        waited = idle + (0 if failed else running) >= self._patience
        self.add(lane, name, whole, error, waited=waited, joins=joins)

    def add(self, lane: Lane, name: str, whole: int, error: int, *, waited: bool, joins: bool) -> None:
        joins = joins and bool(lane.rounds)
        lane.count += not joins
        if waited and lane.count > 1:
            lane.last_wait = lane.count
        outcome = self._outcome(lane, name, whole, error)
        if not joins:
            lane.rounds = lane.rounds[1 - self._kept :] + outcome
        elif loop.OUTCOMES.index(outcome) < loop.OUTCOMES.index(lane.rounds[-1]):
            lane.rounds = lane.rounds[:-1] + outcome
        if outcome == loop.NEW and lane.last_fruitful != lane.count:
            lane.fruitful += 1
            lane.last_fruitful = lane.count
        lane.tool = name
        lane.calls.append(whole or -lane.count)
        del lane.calls[:-_CALLS]
        if error:
            lane.errors.append(error)
            del lane.errors[:-_ERRORS]

    def _outcome(self, lane: Lane, name: str, whole: int, error: int) -> str:
        if whole not in lane.calls:
            if not error:
                return loop.NEW
            return loop.SAME_ERROR if error in lane.errors else loop.NEW_ERROR
        if name in self._rule.polling_tools:
            return loop.WAIT
        if lane.last_wait and lane.count - lane.last_wait < _WAIT_COVERS:
            return loop.FAILED_WAIT if error else loop.WAIT
        if error:
            return loop.FAILED_REPEAT
        return loop.HEAVY_REPEAT if lane.growth >= self._rule.heavy_tokens else loop.REPEAT

    def replay(self, lane: Lane, later: Lane) -> None:
        """Add the rounds of a lane that carried on where `lane` stopped, unaware of it."""
        errors = iter(later.errors)
        failures = sum(outcome in loop.FAILURES for outcome in later.rounds)
        if len(later.calls) != later.count or len(later.errors) != failures:
            # Parallel or long work cannot be taken apart again, and has evidence enough of its own.
            lane.forget_rounds()
            lane.rounds, lane.calls, lane.errors = later.rounds, later.calls, later.errors
            lane.count, lane.last_fruitful, lane.last_wait = later.count, later.last_fruitful, later.last_wait
            lane.fruitful += later.fruitful
            lane.tool = later.tool
        else:
            known = later.joined_late and bool(lane.asks) and not lane.pending
            pace = (later.until - lane.until) / max(1, later.count)
            for at, (outcome, whole) in enumerate(zip(later.rounds, later.calls, strict=False)):
                error = next(errors) if outcome in loop.FAILURES else 0
                if at or not known:
                    waited = pace >= self._patience or later.last_wait > 0
                    self.add(lane, later.tool, max(0, whole), error, waited=waited, joins=False)
        lane.until = max(lane.until, later.until)
