"""Failures that keep coming back: of model calls, and of whole turns."""

from ..config.detectors import DetectorSettings
from ..decisions import REPEATED_FAILURE, CircuitBreak
from .state import DetectorState
from .tasks import similar


def failing_model(conduct: DetectorState, rules: DetectorSettings) -> CircuitBreak | None:
    """Break when one model call after another fails."""
    if not rules.failure.enabled or conduct.model_errors < rules.failure.model_errors:
        return None
    return CircuitBreak(
        reason=REPEATED_FAILURE,
        suggestion=f"{conduct.model_errors} model calls in a row failed. Fix the cause before retrying.",
        evidence={"failed_model_calls": conduct.model_errors, "error": conduct.model_error},
    )


def failing_turns(conduct: DetectorState, rules: DetectorSettings) -> CircuitBreak | None:
    """Break when the latest turns all asked for much the same, and all failed."""
    count = rules.failure.turns
    recent = conduct.recent[-count:]
    if not rules.failure.enabled or len(recent) < count:
        return None
    if not all(turn.failure and similar(turn.task, recent[-1].task) for turn in recent):
        return None
    return CircuitBreak(
        reason=REPEATED_FAILURE,
        suggestion=f"The same kind of task failed in {count} turns in a row. Change approach, or hand over.",
        evidence={"failed_turns": count, "causes": [turn.failure for turn in recent]},
    )
