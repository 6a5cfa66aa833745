"""Evaluation results as quality scores."""

from typing import Final

from ..regulator.events import QualityFeedback
from .raw import Attributes, RawSpan
from .values import label, number

EVALUATION: Final = "gen_ai.evaluation.result"
SCORE: Final = "gen_ai.evaluation.score.value"
_VERDICTS: Final = {
    **dict.fromkeys(("pass", "passed", "correct", "relevant"), 1.0),
    **dict.fromkeys(("fail", "failed", "incorrect", "not_relevant"), 0.0),
}


def read_scores(span: RawSpan, faults: list[str]) -> list[QualityFeedback]:
    """The scores in a span's own attributes and in its events."""
    results = [span.attributes] if SCORE in span.attributes else []
    results += [fields for name, fields in span.events if name == EVALUATION]
    return [score for fields in results for score in _read(fields, faults)]


def _read(fields: Attributes, faults: list[str]) -> list[QualityFeedback]:
    """The score, if there is one. An evaluator that itself failed says nothing of the answer."""
    if fields.get("error.type"):
        return []
    if (value := fields.get(SCORE)) is None:
        score = _VERDICTS.get(label(fields.get("gen_ai.evaluation.score.label")).lower())
    elif (score := float(value) if isinstance(value, bool) else number(value)) is None:
        faults.append("evaluation")
    return [] if score is None else [QualityFeedback(score, label(fields.get("gen_ai.evaluation.name")))]
