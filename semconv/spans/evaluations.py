"""Evaluation results as quality scores."""

from typing import Final

from ...regulator.events import Observation, QualityFeedback
from ..raw import RawSpan
from ..values import label, number

EVALUATION: Final = "gen_ai.evaluation.result"
SCORE: Final = "gen_ai.evaluation.score.value"
_VERDICTS: Final = {
    **dict.fromkeys(("pass", "passed", "correct", "relevant"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect", "not_relevant"), 0.0),
}


def read_scores(span: RawSpan, observation: Observation) -> None:
    """Add the scores in a span's own attributes and in its events to `observation`."""
    results = [span.attributes] if SCORE in span.attributes else []
    results += [attributes for name, attributes in span.events if name == EVALUATION]
    scores: list[QualityFeedback] = []
    for result in results:
        if result.get("error.type"):
            continue  # An evaluator that itself failed says nothing of the answer.
        if (value := result.get(SCORE)) is None:
            score = _VERDICTS.get(label(result.get("gen_ai.evaluation.score.label")).lower())
        elif (score := float(value) if isinstance(value, bool) else number(value)) is None:
            observation.faults = sorted({*observation.faults, "evaluation"})
        if score is not None:
            scores.append(QualityFeedback(score, label(result.get("gen_ai.evaluation.name"))))
    if scores:
        observation.events = [*observation.events, *scores]
