"""When a run that brings nothing new is warned, and when it is stopped."""

from ...config.detectors import DetectorSettings, FailureRule, LoopRule
from ...decisions import (
    DELEGATION_LOOP,
    REPEATED_FAILURE,
    REPLY_LOOP,
    TOOL_LOOP,
    CircuitBreak,
    Evidence,
    LoopWarn,
)
from .history import (
    EMPTY_REPEAT,
    FAILED_REPEAT,
    HEAVY_REPEAT,
    NEW,
    NEW_ERROR,
    QUICK_REPEATS,
    SAME_ERROR,
    SHORT_WAIT,
    UNSURE,
    RoundHistory,
)

_LAPS = 3
"""Going over a list once or twice more is checking. It is a loop when one call is back this often."""
_UNSURE_FACTOR = 5


def stuck(history: RoundHistory, rules: DetectorSettings) -> CircuitBreak | LoopWarn | None:
    """Warn half way to any limit on repeats or failures, and break at the limit."""
    repeating = _repeating(history, rules.loop) if rules.loop.enabled and history.streak else 0
    failing = _failing(history.outcomes, rules.failure) if rules.failure.enabled else 0
    if (share := max(repeating, failing)) < 0.5:
        return None
    tool, identical = history.tool, history.repeated.count(history.repeated[-1]) + 1 if history.streak else 1
    rounds = max(history.streak, len(history.outcomes.lstrip(NEW)))
    if not tool:
        evidence = {"identical_replies": identical, "fruitless_rounds": rounds}
        return _decision(share, REPLY_LOOP, _of_replies(history), evidence, rules.loop)
    evidence = {"tool": tool, "identical_calls": identical, "fruitless_rounds": rounds}
    if history.failed_call and (
        not repeating or history.rejected or (failing > repeating and identical == 1)
    ):
        return _decision(share, REPEATED_FAILURE, f'"{tool}" keeps failing', evidence, rules.loop)
    seen = f'The same call to "{tool}" keeps giving the same result'
    return _decision(share, TOOL_LOOP, seen, evidence, rules.loop)


def endless_delegation(handoffs: int, rule: LoopRule) -> CircuitBreak | LoopWarn | None:
    """Warn, then break, when sub-agents of sub-agents keep handing their task on unchanged."""
    if not rule.enabled or handoffs < rule.repeats / 2:
        return None
    seen = "Each sub-agent hands the same task on to another, and none works on it"
    return _decision(handoffs / rule.repeats, DELEGATION_LOOP, seen, {"handoffs": handoffs}, rule)


def _repeating(history: RoundHistory, rule: LoopRule) -> float:
    """How far the repeats have come towards their nearest limit, where 1 is the limit."""
    outcomes = history.outcomes
    since_wait = outcomes[len(outcomes.rstrip(QUICK_REPEATS + SHORT_WAIT)) :]
    quick = since_wait.rpartition(SHORT_WAIT)[2]
    laps = history.repeated[-len(since_wait) :].count(history.repeated[-1]) if quick else 0
    dead_ends = since_wait.count(FAILED_REPEAT) + since_wait.count(EMPTY_REPEAT)
    share = max(dead_ends / rule.repeats, len(quick) / (2 * rule.repeats))
    return max(
        min(share, laps / min(_LAPS, rule.repeats)),
        min(quick.count(HEAVY_REPEAT), laps) / rule.heavy_repeats,
        outcomes[-history.streak :].count(UNSURE) / (_UNSURE_FACTOR * rule.repeats),
        history.streak / rule.patient_repeats,
    )


def _failing(outcomes: str, rule: FailureRule) -> float:
    """The same for failed rounds since the last new result, whatever their arguments."""
    known = outcomes.count(SAME_ERROR) + outcomes.count(FAILED_REPEAT)
    return max(known / rule.same_errors, (known + outcomes.count(NEW_ERROR)) / rule.errors)


def _of_replies(history: RoundHistory) -> str:
    if history.failed_call:
        return "The actions in the replies keep failing"
    if history.outcomes[-1] == EMPTY_REPEAT:
        return "The replies keep coming back empty, or finding nothing"
    return "The same reply keeps getting the same response"


def _decision(
    share: float, reason: str, seen: str, evidence: Evidence, rule: LoopRule
) -> CircuitBreak | LoopWarn:
    if share >= 1:
        advice = (
            "Stop, and tell the user what was tried and what is in the way. A different message ends this "
            f"stop, and so does a new request after a pause of {rule.patience:g} s."
        )
        return CircuitBreak(reason=reason, suggestion=f"{seen}. {advice}", evidence=evidence)
    advice = "Use what you already have, try another approach, or ask the user."
    return LoopWarn(reason=reason, suggestion=f"{seen}. {advice}", evidence=evidence)
