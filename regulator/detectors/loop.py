"""Whether an agent's tool calls have stopped getting anywhere."""

from typing import Final

from ..config.detectors import DetectorSettings
from ..decisions import REPEATED_FAILURE, TOOL_LOOP, CircuitBreak, LoopWarn
from .state import Lane

# What a round can bring, from best to worst. A round of parallel calls is as good as its best call.
NEW: Final = "n"
WAIT: Final = "w"
DOUBTFUL: Final = "d"
"""One more item that is not there, or a call that another agent may have made before."""
FAILED_WAIT: Final = "x"
NEW_ERROR: Final = "f"
REPEAT: Final = "r"
HEAVY_REPEAT: Final = "h"
SAME_ERROR: Final = "s"
FAILED_REPEAT: Final = "e"
OUTCOMES: Final = (
    NEW + WAIT + DOUBTFUL + FAILED_WAIT + NEW_ERROR + REPEAT + HEAVY_REPEAT + SAME_ERROR + FAILED_REPEAT
)
FAILURES: Final = FAILED_WAIT + NEW_ERROR + SAME_ERROR + FAILED_REPEAT

_REPEATS = REPEAT + HEAVY_REPEAT + FAILED_REPEAT
_ROUNDS_TO_DOUBLE_THE_ROOM = 10
_FAILED_WAITS_PER_ERROR = 3
_DOUBTS_PER_ERROR = 6
_FULL = 1 - 1e-9


def tool_loop(lane: Lane, rules: DetectorSettings) -> CircuitBreak | LoopWarn | None:
    """Warn when fruitless rounds have used half of the run's room, and break when they have used it all."""
    used = _room_used(lane, rules)
    if used < _FULL / 2:
        return None
    erring = lane.rounds[-1] in (NEW_ERROR, SAME_ERROR) or lane.identical == 1 or not rules.loop.enabled
    evidence = {"tool": lane.tool, "identical_calls": lane.identical, "fruitless_rounds": lane.fruitless}
    if erring:
        reason, seen = REPEATED_FAILURE, f'"{lane.tool}" keeps failing'
    else:
        reason, seen = TOOL_LOOP, f'The same call to "{lane.tool}" keeps giving the same result'
    if used >= _FULL:
        advice = "Stop, and tell the user what was tried and what is in the way."
        return CircuitBreak(reason=reason, suggestion=f"{seen}. {advice}", evidence=evidence)
    advice = "Use what you already have, try another approach, or ask the user."
    return LoopWarn(reason=reason, suggestion=f"{seen}. {advice}", evidence=evidence)


def rounds_judged(rules: DetectorSettings) -> int:
    """How many of its latest rounds a lane must remember."""
    loop, failure = rules.loop, rules.failure
    return max(
        4 * loop.repeats,
        4 * loop.heavy_repeats,
        2 * failure.errors,
        2 * _DOUBTS_PER_ERROR * failure.same_errors,
    )


def _room_used(lane: Lane, rules: DetectorSettings) -> float:
    loop, failure = rules.loop, rules.failure
    repeat = loop.enabled / loop.repeats
    same_error = failure.enabled / failure.same_errors
    # While every error is a new one, the agent is still learning something.
    learning = not lane.rounds.strip(NEW + WAIT + NEW_ERROR)
    costs = {
        WAIT: 0.0,
        DOUBTFUL: same_error / _DOUBTS_PER_ERROR,
        FAILED_WAIT: same_error / _FAILED_WAITS_PER_ERROR,
        NEW_ERROR: failure.enabled / failure.errors * (1 if learning else 2),
        REPEAT: repeat,
        HEAVY_REPEAT: max(repeat, loop.enabled / loop.heavy_repeats),
        SAME_ERROR: same_error,
        FAILED_REPEAT: max(repeat, same_error),
    }
    waste = 0.0
    for outcome in lane.rounds:
        waste = waste / 2 if outcome == NEW else waste + costs[outcome]
    # Long, healthy runs rerun their tests and reread their files, so progress earns room.
    used = waste / min(2, 1 + lane.fruitful / _ROUNDS_TO_DOUBLE_THE_ROOM)
    if not loop.enabled:
        return used
    repeats = lane.rounds[len(lane.rounds.rstrip(_REPEATS)) :]
    if len(repeats) > 2 and lane.calls[-len(repeats) :].count(lane.calls[-1]) > 2:
        # No past progress excuses going round the same cycle again and again.
        used = max(used, sum(map(costs.__getitem__, repeats)))
    return max(used, lane.fruitless / loop.patient_repeats)
