"""Whether the same kind of task keeps failing, turn after turn."""

from ..config.detectors import FailureRule
from ..decisions import REPEATED_FAILURE, CircuitBreak
from .tasks import similar
from .tracking.records import Turn


def failing_turns(turns: list[Turn], rule: FailureRule) -> CircuitBreak | None:
    """Break when the latest turns all asked for much the same, and all failed."""
    count, recent = rule.turns, turns[-rule.turns :]
    if not rule.enabled or len(recent) < count:
        return None
    if not all(turn.failure and similar(turn.task, recent[-1].task) for turn in recent):
        return None
    if len({turn.failed_call for turn in recent if turn.failure == "tool"}) == count:
        return None  # Each turn failed on another item, such as another order number.
    return CircuitBreak(
        reason=REPEATED_FAILURE,
        suggestion=f"The same kind of task failed in {count} turns in a row. Change approach, or hand over.",
        evidence={"failed_turns": count, "causes": [turn.failure for turn in recent]},
    )
