"""Whether the scores of a session's answers have fallen and stayed down."""

from statistics import fmean

from ..config.detectors import DetectorSettings
from ..decisions import QUALITY_DECLINE, CircuitBreak
from .state import DetectorState


def quality_decline(conduct: DetectorState, rules: DetectorSettings) -> CircuitBreak | None:
    """Break when the latest evaluator's scores were good, fell, and have not come back."""
    rule = rules.quality
    if not rule.enabled or not conduct.scores:
        return None
    evaluator, (best, scores) = next(reversed(conduct.scores.items()))
    recent = scores[-rule.scores :]
    if len(recent) < rule.scores or max(fmean(recent), *recent[-2:]) >= rule.floor:
        return None
    fell = best >= rule.floor and round(best - recent[-1], 6) >= rule.drop
    recovering = round(recent[-1] - min(recent), 6) >= rule.drop > 0
    if not fell or recovering:
        return None
    return CircuitBreak(
        reason=QUALITY_DECLINE,
        suggestion="The answers have got worse and are not recovering. Ask the user what is missing.",
        evidence={
            "evaluator": evaluator,
            "scores": recent,
            "mean_quality": round(fmean(recent), 4),
            "best": best,
        },
    )
