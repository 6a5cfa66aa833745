"""What each round of tool calls brought."""

from ..config.detectors import DetectorSettings
from ..events import SECOND
from . import loop
from .state import Lane, Run

_CALLS = 24
_ERRORS = 8
_WAIT_COVERS = 3
"""A wait makes this many rounds patient, since an agent may sleep in one round and poll in the next."""
_PAUSES_PER_WAIT = 3


class Rounds:
    def __init__(self, rules: DetectorSettings) -> None:
        self._rule = rules.loop
        self._patience = rules.loop.patience * SECOND
        self._kept = loop.rounds_judged(rules)

    def add(self, lane: Lane, run: Run, thinking: int, *, joins: bool) -> None:
        """Add a run to the lane's latest round if it `joins` that, else as a new round.

        `thinking` is the time since the round before that the model took, which is no wait.
        """
        joins = joins and bool(lane.rounds)
        lane.count += not joins
        # A tool that is slow to succeed may be a long poll. One that is slow to fail has timed out.
        waited = (run.start if run.error else run.end) - lane.until - thinking if lane.count > 1 else 0
        if waited * _PAUSES_PER_WAIT >= self._patience:
            lane.last_pause = lane.count
            if waited >= self._patience:
                lane.last_wait = lane.count
        outcome = self._outcome(lane, run)
        if not joins:
            if outcome == loop.NEW and run.call and run.call == lane.failed_call:
                # The retries paid off, so they are not held against the next ones.
                lane.rounds, lane.errors = lane.rounds.rstrip(loop.FAILURES), []
            lane.rounds = lane.rounds[1 - self._kept :] + outcome
        elif loop.OUTCOMES.index(outcome) < loop.OUTCOMES.index(lane.rounds[-1]):
            lane.rounds = lane.rounds[:-1] + outcome
        if outcome == loop.NEW:
            lane.fruitful += lane.last_fruitful != lane.count
            lane.last_fruitful, lane.working_tool = lane.count, run.name
        lane.tool, lane.said, lane.failed_call = run.name, run.says, run.error and run.call
        if run.end > lane.until:
            lane.until = run.end
        lane.calls.append(run.whole or -lane.count)
        if len(lane.calls) > _CALLS:
            del lane.calls[0]
            lane.inherited = max(0, lane.inherited - 1)
        if outcome in loop.FAILURES:
            lane.errors.append(run.error)
            del lane.errors[:-_ERRORS]

    def _outcome(self, lane: Lane, run: Run) -> str:
        if run.whole not in lane.calls:
            if not run.error:
                return loop.NEW
            if run.says == "one item" or (run.says == "missing" and run.name == lane.working_tool):
                return loop.DOUBTFUL
            return loop.SAME_ERROR if run.error in lane.errors else loop.NEW_ERROR
        # Several jobs may be polled in turn, with one pause for them all.
        since_last_poll = lane.calls[::-1].index(run.whole) + 1
        paused = lane.last_pause and lane.count - lane.last_pause < max(_WAIT_COVERS, since_last_poll)
        # The sleep between two polls is as patient as they are.
        if run.name in self._rule.polling_tools or (paused and "busy" in (run.says, lane.said)):
            return loop.WAIT
        if lane.last_wait and lane.count - lane.last_wait < _WAIT_COVERS:
            return loop.FAILED_WAIT if run.error else loop.WAIT
        if lane.inherited and run.whole not in lane.calls[lane.inherited :]:
            return loop.DOUBTFUL
        if run.error:
            return loop.FAILED_REPEAT
        return loop.HEAVY_REPEAT if lane.growth >= self._rule.heavy_tokens else loop.REPEAT

    def carry_on(self, lane: Lane, later: Lane) -> Lane:
        """Join two stretches of one conversation, the later of which knew nothing of the earlier."""
        failures = sum(outcome in loop.FAILURES for outcome in later.rounds)
        if not len(later.calls) == len(later.rounds) == later.count or len(later.errors) != failures:
            return later  # Parallel or long work cannot be taken apart again, and is evidence enough.
        errors = iter(later.errors)
        counted = later.joined_late and bool(lane.asks) and not lane.pending
        start, pace = lane.until, (later.until - lane.until) // max(1, later.count)
        for at, (outcome, whole) in enumerate(zip(later.rounds, later.calls, strict=True)):
            time = start + pace * (at + 1)
            error = next(errors) if outcome in loop.FAILURES else whole if outcome == loop.DOUBTFUL else 0
            says = "one item" if outcome == loop.DOUBTFUL else later.said
            run = Run(later.tool, 0, max(0, whole), error, time, time, 0, says)
            if at or not counted:
                self.add(lane, run, 0, joins=False)
        lane.asks, lane.asked = later.asks, later.asked
        lane.trace, lane.concluded = later.trace, later.concluded
        return lane
