"""Whether a final answer left the task, as a whole or in any part."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from operator import mul

from ...config.detectors import DriftRule
from ...decisions import ScopeDriftWarn
from ...text.masking import MASK, mask
from ...text.words import content_words, stems
from .features import MESSAGE_CHARS, Answer, Passage, TaskContext, loosest_part, whole_answer
from .weights import PART, WHOLE

_SHOWN_TERMS = 10
_LONGEST_TERM = 40
_SUGGESTIONS = {
    "off_task": "The answer has little to do with the task. Read the task again and answer what it asks.",
    "unasked_part": "Part of the answer has nothing to do with the task. Leave out what was not asked for.",
}


def scope_drift(
    task: str,
    history: Sequence[str],
    answer: str,
    rule: DriftRule,
    *,
    instructions: str = "",
    grounding: Sequence[str] = (),
) -> tuple[float | None, ScopeDriftWarn | None]:
    """The drift score from 0 to 1, or None where words cannot tell, and the warning if it is too high.

    `grounding` is the turn's tool arguments and results. Like `instructions`, it can only clear an answer.
    """
    if not rule.enabled or not (said := Answer(answer)).comparable:
        return None, None
    if not (conversation := TaskContext(task, history)).comparable:
        return None, None
    score, reason, passage = _judge(conversation, said, enough=rule.threshold)
    if score > rule.threshold:
        # Few answers get this far, so the slower checks cost little on average.
        if conversation.read_sources([instructions, *grounding], passage):
            return None, None
        conversation.read_request(instructions)
        if conversation.excuses(said):
            return None, None
        score, reason, passage = _judge(conversation, said)
    if score <= rule.threshold:
        return score, None

    return score, ScopeDriftWarn(
        reason=reason,
        suggestion=_SUGGESTIONS[reason],
        evidence={
            "score": score,
            "threshold": rule.threshold,
            "share_of_answer": round(len(passage.terms) / len(said.terms), 2),
        },
        content={
            "task_terms": _commonest_words(task[:MESSAGE_CHARS], set(conversation.task_terms)),
            "drift_terms": _commonest_words(said.text, set(passage.terms) - conversation.terms),
        },
    )


def _judge(conversation: TaskContext, answer: Answer, enough: float = 1) -> tuple[float, str, Passage]:
    """The score, the reason and the passage of whichever model finds more drift, or first finds `enough`."""
    whole = whole_answer(conversation, answer)
    score = _score(whole, WHOLE)
    part = None if score > enough else loosest_part(conversation, answer)
    if part and (part_score := _score(part, PART)) > score:
        return part_score, "unasked_part", part
    return score, "off_task", whole


def _score(passage: Passage, weights: Mapping[str, float]) -> float:
    features = passage.features
    logit = weights["intercept"] + sum(map(mul, map(weights.__getitem__, features), features.values()))
    return round((1 + math.tanh(logit / 2)) / 2, 4)


def _commonest_words(text: str, of_terms: Collection[str]) -> list[str]:
    """A secret is known by what stands around it, so the text is masked before it is cut into words."""
    words = content_words(mask(text).replace(MASK, " "))
    kept = Counter(word for word, stem in zip(words, stems(words), strict=True) if stem in of_terms)
    return [word[:_LONGEST_TERM] for word, _ in kept.most_common(_SHOWN_TERMS)]
