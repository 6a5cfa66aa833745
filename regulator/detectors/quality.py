"""Whether the scores of a session's answers have fallen and stayed down."""

import logging
import re
from statistics import fmean

from msgspec import Struct

from ..config.detectors import Evaluator, QualityRule
from ..decisions import QUALITY_DECLINE, CircuitBreak
from ..runtime import log_once

_MAX_EVALUATORS = 8
_UNIT_SCALE = Evaluator()
# Evaluators so named score in either direction, and a wrong guess would stop a run as it improves.
_HARM = re.compile("toxic|hallucinat|bias|harm|violen|hate|risk|leak|jailbreak|injection|refusal", re.I)


class Scores(Struct, omit_defaults=True, gc=False):
    """A session's scores, on a scale from 0 (worst) to 1 (best)."""

    by_evaluator: dict[str, tuple[float, list[float]]] = {}
    """Each one's best and latest scores; the one heard from last is last."""
    time: int = 0

    def add(self, evaluator: str, best: float, scores: list[float], rule: QualityRule) -> None:
        """Add an evaluator's scores, oldest first."""
        best_before, before = self.by_evaluator.pop(evaluator, (best, []))
        self.by_evaluator[evaluator] = (max(best, best_before), (before + scores)[-rule.scores :])
        if len(self.by_evaluator) > _MAX_EVALUATORS:
            del self.by_evaluator[next(iter(self.by_evaluator))]

    def forget_best(self) -> None:
        """Make it take a fresh fall to raise another break."""
        self.by_evaluator = {name: (0.0, scores) for name, (_, scores) in self.by_evaluator.items()}

    def mean(self) -> float | None:
        """The mean of every evaluator's latest scores."""
        recent = [score for _, scores in self.by_evaluator.values() for score in scores]
        return round(fmean(recent), 4) if recent else None


def on_common_scale(score: float, evaluator: str, rule: QualityRule) -> float | None:
    """A score from 0 to 1, or None if its scale or direction is in doubt."""
    scale = rule.evaluators.get(evaluator, _UNIT_SCALE)
    if not scale.min <= score <= scale.max or (scale is _UNIT_SCALE and _HARM.search(evaluator)):
        message = "Ignored a score of %.128r; set its scale and direction in detectors.quality.evaluators"
        log_once(f"scale of {evaluator:.128}", logging.WARNING, message, evaluator)
        return None
    value = (score - scale.min) / (scale.max - scale.min)
    return round(value if scale.better == "higher" else 1 - value, 4)


def quality_decline(scores: Scores, rule: QualityRule) -> CircuitBreak | None:
    """Break when the latest evaluator's scores were good, fell, and have not come back."""
    if not rule.enabled or not scores.by_evaluator:
        return None
    evaluator, (best, recent) = next(reversed(scores.by_evaluator.items()))
    recent = recent[-rule.scores :]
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


def has_recovered(scores: Scores, stop: CircuitBreak, rule: QualityRule) -> bool:
    """Whether a break is for a decline, and its evaluator's latest score is back at the floor."""
    found = stop.reason == QUALITY_DECLINE and scores.by_evaluator.get(str(stop.evidence["evaluator"]))
    return bool(found and found[1][-1] >= rule.floor)
