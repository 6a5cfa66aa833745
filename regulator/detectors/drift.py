"""Whether a final answer left the task, as a whole or in any part."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from ..config.text import DriftRule
from ..decisions import ScopeDriftWarn
from ..text.masking import MASK, mask
from ..text.words import content_words, stems
from .drift_weights import PART, WHOLE

if TYPE_CHECKING:
    from .drift_features import Answer, Conversation

_SHOWN_TERMS = 10
_LONGEST_TERM = 40
_SUGGESTIONS = {
    "off_task": "The answer has little to do with the task. Read the task again and answer what it asks.",
    "unasked_part": "Part of the answer has nothing to do with the task. Leave out what was not asked for.",
}


class _Finding(Struct):
    score: float
    reason: str
    words: Sequence[str]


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
    if not rule.enabled:
        return None, None
    from .drift_features import Answer, Conversation  # numpy takes a tenth of a second to import.

    said = Answer(answer)
    if not said.comparable or not (conversation := Conversation(task, history)).comparable:
        return None, None
    finding = _judge(conversation, said)
    # These can be far longer than the answer, so they are read only when it is in doubt.
    if finding.score > rule.threshold and (instructions or grounding):
        if not conversation.admit(instructions, grounding, said):
            return None, None
        finding = min(finding, _judge(conversation, said), key=lambda found: found.score)
    if finding.score <= rule.threshold:
        return finding.score, None

    unmasked = set(_without_secrets(answer, said.words))
    return finding.score, ScopeDriftWarn(
        reason=finding.reason,
        suggestion=_SUGGESTIONS[finding.reason],
        evidence={
            "score": finding.score,
            "threshold": rule.threshold,
            "share_of_answer": round(len(finding.words) / len(said.words), 2),
        },
        content={
            "task_terms": _commonest(_without_secrets(task, conversation.task_words), ()),
            "drift_terms": _commonest([w for w in finding.words if w in unmasked], conversation.terms),
        },
    )


def _judge(conversation: "Conversation", answer: "Answer") -> _Finding:
    from .drift_features import Parts, whole_features

    features = whole_features(conversation, answer)
    whole = WHOLE["intercept"] + sum(WHOLE[name] * value for name, value in features.items())
    parts = Parts(conversation, answer)
    if parts.features:
        part, logit = parts.worst(PART)
        if logit > whole:
            return _Finding(_score(logit), "unasked_part", parts.words(part))
    return _Finding(_score(whole), "off_task", answer.words)


def _score(logit: float) -> float:
    return round((1 + math.tanh(logit / 2)) / 2, 4)


def _without_secrets(text: str, words: list[str]) -> list[str]:
    """A secret is known by what stands around it, so the text is masked whole and cut into words again."""
    masked = mask(text)
    return words if masked == text else content_words(masked.replace(MASK, " "))


def _commonest(words: Sequence[str], but: Collection[str]) -> list[str]:
    kept = Counter(word for word, stem in zip(words, stems(words), strict=True) if stem not in but)
    return [word[:_LONGEST_TERM] for word, _ in kept.most_common(_SHOWN_TERMS)]
